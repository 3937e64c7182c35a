import fs from 'node:fs';
import { packagePath } from '../../src/core/package-path.js';

export const readPage = (page) => fs.readFileSync(packagePath(page), 'utf8');

/** The content of each code block in one language. */
export const blocksOf = (markdown, language) =>
  [...markdown.matchAll(new RegExp(`\`\`\`${language}\\n([^]*?)\`\`\``, 'g'))].map(([, block]) => block);
