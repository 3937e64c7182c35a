import { packagePath } from '../core/package-path.js';

/** The script that supervised processes run. */
export const PROGRAM = packagePath('dist/cli/main.js');
