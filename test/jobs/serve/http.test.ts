// The HTTP interface: its OpenAPI document, and HTTPS.
import fs from 'node:fs';
import https from 'node:https';
import { Validator } from '@seriousme/openapi-schema-validator';
import { expect, it } from 'vitest';
import * as z from 'zod';
import { generateKeyPair } from '../../../src/jobs/keygen.js';
import { scratch } from '../../support/scratch.js';
import { customers } from '../../support/tables.js';
import { clientOf, leaderRow, servingPair } from './support.js';
import { QUICK, expectError, scoring, sharedRun } from '../support.js';

const trained = sharedRun(QUICK);
const [CUSTOMER] = customers();

it('serves a valid OpenAPI document, which its routes and answers follow', async () => {
  const pair = await servingPair(scoring(trained), {
    leader: { httpToken: 'secret' },
    follower: { maxIdsPerMinute: 3 },
  });
  void pair.start('leader');
  await pair.healthIs(503);
  const { body: document } = await pair.call('/openapi.json');
  expect(await new Validator().validate(structuredClone(document))).toEqual({ valid: true });

  const schemaOf = ({ content }) => {
    const { schema } = content['application/json'];
    return z.fromJSONSchema(document.components.schemas[schema.$ref?.split('/').pop()] ?? schema);
  };
  const seen = new Set();
  async function check(route, body, token = 'secret') {
    const [[method, operation]] = Object.entries(document.paths[route]);
    const headers = { authorization: `Bearer ${token}` };
    const answer = await pair.call(route, { method: method.toUpperCase(), body: JSON.stringify(body), headers });
    // Parsing drops or refuses what the document does not describe.
    const schema = schemaOf(operation.responses[answer.status]);
    expect(schema.parse(answer.body)).toEqual(answer.body);
    if (schema.shape && route !== '/openapi.json')
      expect(Object.keys(schema.shape)).toEqual(expect.arrayContaining(Object.keys(answer.body)));
    if (body && answer.status === 200) schemaOf(operation.requestBody).parse(body);
    seen.add(`${route} ${answer.status}`);
  }
  await check('/v1/predict', { ids: [] });
  await check('/healthz');
  void pair.start('follower');
  await pair.healthIs(200);
  for (const route of ['/healthz', '/openapi.json']) await check(route);
  for (const body of [{ ids: [CUSTOMER.id, 'nobody'], note: 1 }, { rows: [leaderRow(CUSTOMER)] }, { rows: [{}] }])
    await check('/v1/predict', body);
  for (const count of [4, 1001]) await check('/v1/predict', { ids: new Array(count).fill(CUSTOMER.id) });
  await check('/v1/predict', { ids: [] }, 'wrong');

  const documented = Object.entries(document.paths).flatMap(([route, operations]) =>
    Object.values(operations).flatMap(({ responses }) => Object.keys(responses).map((status) => `${route} ${status}`)),
  );
  expect(documented.filter((answer) => !seen.has(answer))).toEqual(['/v1/predict 500']);
  const named = (await pair.call('/other')).body.error.match(/\/[\w/]+(\.json)?/g);
  expect(named).toEqual(Object.keys(document.paths));
});

it('answers over HTTPS, and takes a renewed certificate at a reload', async () => {
  const [first, second] = await Promise.all([1, 2].map(() => generateKeyPair('leader', scratch())));
  const pair = await servingPair(scoring(trained), { leader: { httpCert: first.certPath, httpKey: first.keyPath } });
  expectError(
    await pair.start('leader', { httpKey: second.keyPath }),
    'INVALID_ARGUMENT',
    /--http-cert and --http-key/,
  );
  for (const role of ['leader', 'follower']) void pair.start(role);
  const trusting = ({ certPath }) =>
    clientOf(pair.port, { client: https, ca: fs.readFileSync(certPath), checkServerIdentity: () => {} });
  const [old, renewed] = [trusting(first), trusting(second)];
  await old.healthIs(200);
  await expect(pair.call('/healthz')).rejects.toThrow();

  fs.copyFileSync(second.certPath, first.certPath);
  await pair.reload('leader');
  expect(pair.logOf('leader')).toMatch(/old certificate stays in use/);
  expect((await old.send({ ids: [CUSTOMER.id] })).status).toBe(200);
  fs.copyFileSync(second.keyPath, first.keyPath);
  await pair.reload('leader');
  expect((await renewed.send({ ids: [CUSTOMER.id] })).status).toBe(200);
});
