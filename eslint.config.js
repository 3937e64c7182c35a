import js from '@eslint/js';
import globals from 'globals';
import tseslint from 'typescript-eslint';

/** What each layer of `src/` may import besides `core/`. */
const LAYERS = {
  core: [],
  channel: [],
  bridge: ['channel'],
  transport: ['channel'],
  model: [],
  data: [],
  privacy: ['bridge'],
  cluster: ['bridge', 'connect'],
  job: ['channel', 'bridge', 'transport', 'connect', 'model', 'data', 'privacy', 'cluster'],
  ops: ['job/events', 'job/summary'],
  cli: ['job', 'ops'],
};

function importsPointOneWay([layer, allowed]) {
  const others = [...Object.keys(LAYERS), 'connect', 'index'].filter((name) => name !== layer && name !== 'core');
  const exceptions = allowed.map((name) => `(?!${name}[/.])`).join('');
  const pattern = {
    regex: `^(\\.\\./)+${exceptions}(${others.join('|')})[/.]`,
    message: `${layer}/ may import only ${['core', ...allowed].join(', ')}.`,
  };
  return { files: [`src/${layer}/**`], rules: { 'no-restricted-imports': ['error', { patterns: [pattern] }] } };
}

export default tseslint.config(
  { ignores: ['.ci/tools', 'dist', 'fedbridge-out', 'src/**/gen', 'test/fixtures'] },
  { languageOptions: { globals: globals.node } },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    files: ['src/**/*.ts'],
    // AssemblyScript has types of its own, which its compiler checks.
    ignores: ['src/**/*.as.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  ...Object.entries(LAYERS).map(importsPointOneWay),
);
