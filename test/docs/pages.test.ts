// Checks of the manual that start no process. test/soak/ runs its commands.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { referencePage } from '../../scripts/write-reference.js';
import { packagePath } from '../../src/core/package-path.js';
import { readPage } from '../support/manual.js';

const MAX_MANUAL_BYTES = 150_000;

const filesIn = (dir, ending, options) =>
  fs.readdirSync(packagePath(dir), options).flatMap((name) => (name.endsWith(ending) ? path.join(dir, name) : []));
const PAGES = [...filesIn('.', '.md'), ...filesIn('docs', '.md')];
const SOURCE = filesIn('src', '.ts', { recursive: true }).map(readPage).join('\n');

const withoutPadding = (markdown) => markdown.replace(/ {2,}/g, ' ').replace(/-{4,}/g, '---');

test('the manual stays short', () => {
  expect(Buffer.byteLength(withoutPadding(PAGES.map(readPage).join('')))).toBeLessThan(MAX_MANUAL_BYTES);
});

test('the reference is what `npm run docs` writes', () => {
  expect(withoutPadding(readPage('docs/reference.md'))).toBe(withoutPadding(referencePage()));
});

test('the README leads to every page', () => {
  expect(filesIn('docs', '.md').filter((page) => !readPage('README.md').includes(`](${page}`))).toEqual([]);
});

test('every message that the troubleshooting page quotes is in the source', () => {
  const firstCells = readPage('docs/troubleshooting.md').match(/^\| `[^|]*/gm);
  const messages = firstCells.flatMap((cell) => cell.split('`').filter((_, at) => at % 2 === 1));
  expect(messages.length).toBeGreaterThan(20);
  expect(messages.filter((message) => !SOURCE.includes(message))).toEqual([]);
});

test('every page that the source names exists', () => {
  expect(SOURCE.match(/docs\/[\w-]+\.md/g).filter((page) => !PAGES.includes(page))).toEqual([]);
});

test.each(PAGES)('every link in %s leads somewhere', (page) => {
  const anchorsOf = (file) =>
    readPage(file)
      .match(/^#+ .*/gm)
      .map((title) =>
        title
          .toLowerCase()
          .replace(/^#+ |[^\w -]/g, '')
          .replaceAll(' ', '-'),
      );
  const broken = [...readPage(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].filter(([, file, anchor]) => {
    const target = file ? path.join(path.dirname(page), file) : page;
    return !fs.existsSync(packagePath(target)) || (anchor && !anchorsOf(target).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});
