// The bodies of the HTTP interface, and the OpenAPI document that is made from them.
import * as z from 'zod';

export const MAX_ROWS_PER_REQUEST = 1000;
export const MAX_REASONS = 100;
export const MAX_BODY_BYTES = 2 ** 21;

const ID = z.union([z.string(), z.array(z.string())]).describe('Text, or a list of texts for a key of several columns');
const RUN_ID = z.string().describe('The run that serves, as in its summary.json');

/** Each row is checked against the run's columns, so that an error can name it. */
export const REQUEST = z.object({
  ids: z.array(ID).optional().describe("Ids of rows in the leader's --data"),
  rows: z.array(z.unknown()).optional(),
  reasons: z.int().min(0).max(MAX_REASONS).optional().describe('How many reasons to give for each score'),
});

const ROWS = z
  .array(z.record(z.string(), z.unknown()))
  .describe("Each row's id and all the leader's features, with null for a missing value");
const DOCUMENTED_REQUEST = z.xor([
  REQUEST.omit({ rows: true }).required({ ids: true }),
  REQUEST.omit({ ids: true }).extend({ rows: ROWS }),
]);

const ANSWER = z.object({
  runId: RUN_ID,
  predictions: z.array(
    z.object({
      id: ID,
      prediction: z.union([z.string(), z.number(), z.null()]).describe('Null for an id that either party lacks'),
      score: z.number().nullable().describe('The probability of the positive or predicted class; null for regression'),
      fallback: z.boolean().optional().describe("With --fallback: whether the leader's columns alone gave the score"),
      reasons: z.array(z.string()).optional().describe('The columns that raised the score most, the strongest first'),
    }),
  ),
  unknownFields: z.array(z.string()).optional().describe('Fields of the body, or of its rows, that had no effect'),
});
const HEALTH = z.object({
  status: z.literal('ok'),
  runId: RUN_ID,
  nextRunId: z.string().optional().describe('A run that the leader has read, and that waits for the follower'),
});
const ERROR = z.object({ error: z.string(), runId: RUN_ID, nextRunId: z.string().optional() });

const PREDICT_ERRORS = {
  400: 'The body or one of its rows is faulty. The error names the row and the field',
  401: 'The bearer token is wrong',
  413: `The body has over ${MAX_BODY_BYTES} bytes or ${MAX_ROWS_PER_REQUEST} rows`,
  429: "Too many requests are waiting, or the follower's limit is reached",
  500: "The leader's model failed on these rows",
  503: 'The follower is away, or could not look up these ids',
};

export function openApiDocument(): object {
  const json = (name: string): object => ({ 'application/json': { schema: { $ref: `#/components/schemas/${name}` } } });
  const reply = (description: string, name: string): object => ({ description, content: json(name) });
  const errors = Object.entries(PREDICT_ERRORS).map(([status, meaning]) => [status, reply(meaning, 'Error')] as const);
  return {
    openapi: '3.1.0',
    info: { title: 'fedbridge serve', version: '1' },
    paths: {
      '/v1/predict': {
        post: {
          operationId: 'predict',
          summary: 'Scores ids, or rows of features, with the follower',
          security: [{ bearer: [] }, {}],
          requestBody: { required: true, content: json('Request') },
          responses: { 200: reply('A prediction for each id, in order', 'Answer'), ...Object.fromEntries(errors) },
        },
      },
      '/healthz': {
        get: {
          operationId: 'health',
          summary: 'Says whether the leader can score, and with which run',
          responses: {
            200: reply('It can', 'Health'),
            503: reply('The follower is away, or the leader is stopping', 'Error'),
          },
        },
      },
      '/openapi.json': {
        get: {
          operationId: 'describe',
          summary: 'Gives this document',
          responses: {
            200: { description: 'This document', content: { 'application/json': { schema: { type: 'object' } } } },
          },
        },
      },
    },
    components: {
      securitySchemes: { bearer: { type: 'http', scheme: 'bearer', description: 'Needed if the leader has a token' } },
      schemas: {
        Request: z.toJSONSchema(DOCUMENTED_REQUEST, { io: 'input' }),
        Answer: z.toJSONSchema(ANSWER, { io: 'input' }),
        Health: z.toJSONSchema(HEALTH, { io: 'input' }),
        Error: z.toJSONSchema(ERROR, { io: 'input' }),
      },
    },
  };
}
