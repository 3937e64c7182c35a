import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { buildProgram } from '../../src/cli/flags/program.js';
import { packagePath } from '../../src/core/package-path.js';

const read = (page) => fs.readFileSync(packagePath(page), 'utf8');
const PAGES = [
  'README.md',
  'CONTRIBUTING.md',
  ...fs.readdirSync(packagePath('docs')).flatMap((name) => (name.endsWith('.md') ? `docs/${name}` : [])),
];

test('the commands page names every flag', () => {
  const flags = new Set(buildProgram().commands.flatMap(({ options }) => options.map(({ long }) => long)));
  expect([...flags].filter((flag) => !new RegExp(`${flag}(?![\\w-])`).test(read('docs/commands.md')))).toEqual([]);
});

test.each(PAGES)('every link in %s leads somewhere', (page) => {
  const anchorsOf = (file) =>
    read(file)
      .match(/^#+ .*/gm)
      .map((title) =>
        title
          .toLowerCase()
          .replace(/^#+ |[^\w -]/g, '')
          .replaceAll(' ', '-'),
      );
  const broken = [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].filter(([, file, anchor]) => {
    const target = file ? path.join(path.dirname(page), file) : page;
    return !fs.existsSync(packagePath(target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});
