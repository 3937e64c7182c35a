import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { scratch } from '../support/scratch.js';

const SOURCE = {
  'core/a.ts': "import { b } from '../link/b.js';",
  'link/b.ts': "import type { C } from './c.js'; import '../core/a.js';",
  'link/c.ts': "export { b } from './b.js';",
  'data/d.ts': "await import('../link/b.js');",
  'run/loose.ts': "import './inner/e.js';",
  'run/inner/e.ts': "import type { Event } from '../events.js';",
  'run/events.ts': '',
  'observe/f.ts': "import '../run/events.js'; import '../run/loose.js';",
  'methods/trees/g.ts': "import '../network/h.js'; import '../../run/loose.js';",
  'methods/network/h.ts': '',
  'misc/i.ts': '',
};

test('the import check reports each kind of fault, and nothing else', () => {
  const root = scratch();
  for (const [file, text] of Object.entries(SOURCE)) {
    fs.mkdirSync(path.dirname(path.join(root, file)), { recursive: true });
    fs.writeFileSync(path.join(root, file), text);
  }
  const { status, stderr } = spawnSync(process.execPath, [packagePath('scripts/check-imports.js'), root]);
  expect(status).toBe(1);
  expect(`${stderr}`.trim().split('\n').sort()).toEqual(
    [
      'misc/i.ts is in none of the LAYERS.',
      'core/a.ts may not import link/b.ts.',
      'data/d.ts may not import link/b.ts.',
      'observe/f.ts may not import run/loose.ts.',
      'methods/trees/g.ts may not import methods/network/h.ts.',
      'These files form a cycle:',
      '  link/b.ts imports link/c.ts',
      '  link/c.ts imports link/b.ts',
      'These folders form a cycle:',
      '  run/loose.ts imports run/inner/e.ts',
      '  run/inner/e.ts imports run/events.ts',
    ].sort(),
  );
});
