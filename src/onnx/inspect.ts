import { hasCode } from '../core/errors.js';
import { elementCount, formatShape, type TensorSpec } from '../core/tensor.js';
import { formatCount, printable } from '../core/text.js';
import { analyzeGraph, trainingFault, type AnalyzedGraph, type InitializerRole } from './analysis/analyzed-graph.js';
import { probabilityWarning } from './analysis/export-warnings.js';
import { readModel, type ModelFile } from './analysis/model-file.js';
import { namesOf, operatorOf, opsetOf } from './format/nodes.js';
import type { ParameterPatterns } from './analysis/parameters.js';
import { isOverLimit } from './execution/executor.js';
import { TrainableModel } from './trainable-model.js';

const ROLE_NOTES: Record<InitializerRole, string> = {
  dense: '',
  table: 'embedding table, updated by row',
  statistic: 'running statistic',
  frozen: 'frozen',
  buffer: 'buffer',
  constant: 'constant',
  placeholder: 'constant',
  folded: 'computed by the exporter',
};

function section(title: string, rows: string[][]): string[] {
  if (rows.length === 0) return [];
  const cells = rows.map((row) => row.map((cell) => printable(cell, 2000)));
  const widths = cells[0].map((_, column) => cells.reduce((widest, row) => Math.max(widest, row[column].length), 0));
  return [
    '',
    title,
    ...cells.map((row) => `  ${row.map((cell, column) => cell.padEnd(widths[column])).join('  ')}`.trimEnd()),
  ];
}

function specRow({ name, dtype, shape, tableRows }: TensorSpec): string[] {
  return [name, `${dtype} ${formatShape(shape)}`, tableRows ? `categories by column: ${tableRows.join(', ')}` : ''];
}

function weightSections({ roles, stored, separated }: AnalyzedGraph): string[] {
  const weights = [...roles].map(([name, role]) => ({ name, role, shape: stored.get(name)?.dims ?? [] }));
  const row = ({ name, role, shape }: (typeof weights)[number]): string[] => {
    const notes = [ROLE_NOTES[role], separated.includes(name) ? 'merged by the exporter, separated again' : ''];
    return [name, formatShape(shape), notes.filter(Boolean).join('; ')];
  };
  const trained = weights.filter(({ role }) => role === 'dense' || role === 'table');
  const count = trained.reduce((sum, { shape }) => sum + elementCount(shape), 0);
  return [
    ...section(`Parameters (${formatCount(count)} values)`, trained.map(row)),
    ...section('Not trained', weights.filter((weight) => !trained.includes(weight)).map(row)),
  ];
}

function operatorRows({ nodes }: AnalyzedGraph): string[][] {
  const counts = new Map<string, number>();
  for (const operator of nodes.map(operatorOf).sort()) counts.set(operator, (counts.get(operator) ?? 0) + 1);
  return [...counts].map(([operator, count]) => [operator, String(count)]);
}

/** Loads the model as training would, which also runs it. */
async function tryLoad(
  file: ModelFile,
  patterns: ParameterPatterns,
): Promise<{ outputs?: TensorSpec[]; fault?: string }> {
  try {
    const model = await TrainableModel.load(file, { ...patterns, optimizer: 'sgd' });
    await model.close();
    return { outputs: model.outputs };
  } catch (caught) {
    if (isOverLimit(caught) || !hasCode(caught, 'INVALID_MODEL', 'INVALID_ARGUMENT')) throw caught;
    return { fault: caught.message };
  }
}

/** What `fedbridge inspect` prints for a model. One that cannot be trained is described too, with the reason. */
export async function inspectModel(path: string, patterns: ParameterPatterns = {}): Promise<string> {
  const file = await readModel(path);
  const analyzed = analyzeGraph(file, { ...patterns, gradientInputs: [] });
  const { outputs = file.outputs, fault } = await tryLoad(file, patterns);
  // Which inputs come from the peer is not known here.
  const gradientInputs = namesOf(file.inputs.filter(({ dtype }) => dtype === 'float32'));
  const faultIfReceived = fault ? undefined : trainingFault(analyzeGraph(file, { ...patterns, gradientInputs }));
  const faultIfLeader = probabilityWarning(file.model);
  const warnings = [
    ...analyzed.warnings,
    ...(faultIfLeader ? [`if this is the leader's model, ${faultIfLeader}`] : []),
    ...(faultIfReceived ? [`if its inputs come from the peer, ${faultIfReceived}`] : []),
  ];
  return [
    `${path}: ONNX opset ${opsetOf(file.model)}, written by ${printable(file.model.producer || 'an unnamed tool', 80)}`,
    ...section('Inputs', file.inputs.map(specRow)),
    ...section('Outputs', outputs.map(specRow)),
    ...weightSections(analyzed),
    ...section('Operators', operatorRows(analyzed)),
    ...warnings.flatMap((warning) => ['', `Warning: ${printable(warning, 5000)}.`]),
    '',
    fault ?? 'This model can be trained.',
  ].join('\n');
}
