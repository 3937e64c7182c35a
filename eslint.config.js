import js from '@eslint/js';
import globals from 'globals';
import tseslint from 'typescript-eslint';

// The layers of src/ are held by scripts/check-imports.js, which `npm run lint` also runs.

const FLAG_IN_TEXT = '/(^|[^-\\w])--[a-z]/';

export default tseslint.config(
  // AssemblyScript has types and decorators of its own, which its compiler checks.
  { ignores: ['.ci/tools', 'dist', 'fedbridge-out', 'src/**/gen', 'src/**/*.as.ts', 'test/fixtures'] },
  { languageOptions: { globals: globals.node } },
  { files: ['web/**'], languageOptions: { globals: globals.browser } },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    files: ['src/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  {
    files: ['src/{core,link,protocol,crypto,data,metrics,onnx,matching,cluster,run}/**'],
    rules: {
      'no-restricted-syntax': [
        'error',
        {
          selector: `Literal[value=${FLAG_IN_TEXT}], TemplateElement[value.raw=${FLAG_IN_TEXT}]`,
          message: "The lower layers do not know the flags. Name the option by its key, as in flagOf('idColumn').",
        },
      ],
    },
  },
);
