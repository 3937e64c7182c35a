import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { elementCount, formatShape, type TensorSpec } from '../../core/tensor.js';
import { counted, flagOf, quoted } from '../../core/text.js';
import { fold } from '../read/cells.js';
import { dataError, listNames } from '../read/faults.js';
import { VARYING } from '../table/inference/schema.js';
import type { ColumnSchema, Schema } from '../table/table.js';
import { maskNameOf } from './lists.js';

type Mapping = Record<string, readonly string[]>;

/** The input whose padding this one marks, if it is a mask: it is named so, and no column is meant for it. */
export function maskedInput(
  { name }: TensorSpec,
  inputs: readonly TensorSpec[],
  schema: Schema,
  mapping: Mapping,
): TensorSpec | undefined {
  const masked = inputs.find((other) => maskNameOf(other.name) === name && other.dtype.startsWith('int'));
  if (!masked || Object.hasOwn(mapping, name)) return undefined;
  return schema.columns.some((column) => fold(column.name) === fold(name)) ? undefined : masked;
}

/** The columns that fill each of a model's inputs. */
export function columnsOfInputs(schema: Schema, inputs: readonly TensorSpec[], mapping: Mapping): ColumnSchema[][] {
  const inputNames = inputs.map(({ name }) => name);
  const unknown = Object.keys(mapping).find((name) => !inputNames.includes(name));
  if (unknown !== undefined) {
    const known = inputs.length > 0 ? `It takes ${listNames(inputNames)}.` : 'It takes none.';
    throw invalidArgument(
      `${flagOf('input')} names ${quoted(unknown)}, which the model does not take from the data. ${known}`,
    );
  }
  const byName = new Map(schema.columns.map((column) => [fold(column.name), column]));
  const mapped = (input: string, name: string): ColumnSchema => {
    const column = byName.get(fold(name));
    if (column) return column;
    const features = listNames(schema.columns.map((other) => other.name));
    throw invalidArgument(
      `${flagOf('input')} ${input} names ${quoted(name)}, which is not a feature column. Those are ${features}.`,
    );
  };
  return inputs.map((input) => {
    if (Object.hasOwn(mapping, input.name)) return mapping[input.name].map((name) => mapped(input.name, name));
    const sameName = byName.get(fold(input.name));
    if (sameName && (inputs.length > 1 || sameName.width === fixedWidth(input) || sameName.width === VARYING))
      return [sameName];
    if (inputs.length === 1) return schema.columns;
    throw invalidArgument(
      `The model takes ${inputs.length} inputs from the data (${listNames(inputNames)}). ` +
        `Name the columns of ${quoted(input.name)} with ${flagOf('input')} ${input.name}=COLUMN,...`,
    );
  });
}

/** How many values a row of the input has, or undefined if the model leaves the width open. */
export function fixedWidth({ shape }: TensorSpec): number | undefined {
  const sizes = shape.slice(1);
  return sizes.every((size) => size !== null) ? elementCount(sizes) : undefined;
}

/** The shape of a row of so many values, if the input can take it. */
export function rowShapeFor({ shape }: TensorSpec, width: number): number[] | undefined {
  const sizes = shape.slice(1);
  const open = width / elementCount(sizes.filter((size) => size !== null));
  const rowShape = sizes.map((size) => size ?? open);
  return width > 0 && Number.isInteger(open) && elementCount(rowShape) === width ? rowShape : undefined;
}

/** `given` says how many values the columns give. */
export function widthMismatch(input: TensorSpec, columns: readonly ColumnSchema[], given: string): FedbridgeError {
  const width = fixedWidth(input);
  const wanted = `has the shape ${formatShape(input.shape)}${width === undefined ? '' : `, so ${counted(width, 'value')} a row`}`;
  const names = listNames(columns.map(({ name }) => name));
  const found = columns.length === 0 ? 'the data has no feature columns' : `its columns (${names}) give ${given}`;
  return dataError(
    `The model's input ${quoted(input.name)} ${wanted}, but ${found}. ` +
      `Choose the columns with ${flagOf('columns')}, ${flagOf('exclude')} or ${flagOf('input')}, or export the model for this width.`,
  );
}
