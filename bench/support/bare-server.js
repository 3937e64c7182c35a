// node bare-server.js PORT FILE. See `startBareServer`.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';

const [port, file] = process.argv.slice(2);
const rows = JSON.parse(readFileSync(file, 'utf8'));
const rowOf = new Map(rows?.map((row) => [row.id, row]));
const answerTo = (body) => (rows ? { rows: body.ids.flatMap((id) => rowOf.get(id) ?? []) } : body);

createServer((request, response) => {
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk));
  request.on('end', () => {
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify(chunks.length > 0 ? answerTo(JSON.parse(Buffer.concat(chunks))) : {}));
  });
}).listen(Number(port), '127.0.0.1');
