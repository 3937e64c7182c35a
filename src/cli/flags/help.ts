// How `--help` is laid out: the same order of groups in every command, and no line wider than the terminal.
import { Help } from 'commander';
import type { Command, HelpConfiguration, Option } from 'commander';
import { Flag } from './flag.js';

/** These follow a command's own groups. */
const LAST_GROUPS = ['Privacy:', 'Speed:', 'Watching:', 'General:'];
/** With less room than this beside a flag, its description goes below it. */
const MIN_DESCRIPTION_COLUMNS = 30;
const INDENT = '      ';

/** Such as "leader: add the k columns..." or "both parties give it: network, trees or scorecard; default: network". */
function describe(flag: Option): string {
  if (!(flag instanceof Flag)) return flag.description;
  const { help, role, setBy, type } = flag.declared;
  const choices = type.choices?.join(', ').replace(/, (?=[^ ]*$)/, ' or ');
  const [, meaning, usual] = /^(.*?)(?:(?:^|; )(default: .*))?$/.exec(flag.description) ?? [];
  const parts = [[meaning, choices].filter(Boolean).join(': '), usual, flag.envVar && `env: ${flag.envVar}`];
  const party = role ?? (setBy === 'leader' && 'leader');
  return `${party && !help.includes(`the ${party}`) ? `(${party}) ` : ''}${parts.filter(Boolean).join('; ')}`;
}

export function helpLayout(command: Command): HelpConfiguration {
  const readsEarlierRun = (): boolean => command.options.some(({ long }) => long?.endsWith('-from'));
  return {
    minWidthToWrap: 10,
    optionDescription: (flag) =>
      readsEarlierRun() ? describe(flag) : describe(flag).replace(', or as in training', ''),
    subcommandTerm: (verb) => Help.prototype.subcommandTerm(verb).replace(' [options]', ''),
    groupItems(all, visible, groupOf) {
      const groups = [...Help.prototype.groupItems(all, visible, groupOf)];
      return new Map(groups.sort(([one], [other]) => LAST_GROUPS.indexOf(one) - LAST_GROUPS.indexOf(other)));
    },
    formatItem(term, termWidth, description, helper) {
      const width = helper.helpWidth ?? 80;
      if (width - termWidth - 4 >= MIN_DESCRIPTION_COLUMNS)
        return Help.prototype.formatItem.call(helper, term, termWidth, description, helper);
      const below = helper.boxWrap(description, width - INDENT.length).replace(/^/gm, INDENT);
      return description ? `  ${term}\n${below}` : `  ${term}`;
    },
  };
}

/** A long example is continued as a shell does it, and a flag stays with its value. */
export function examplesText(examples: string[], width = 80): string {
  const lines = examples.flatMap((example) => {
    const [first, ...pieces] = example.split(/ (?=--)/);
    const wrapped = [`  ${first}`];
    for (const [at, piece] of pieces.entries()) {
      const last = wrapped.pop() as string;
      const room = width - (at === pieces.length - 1 ? 0 : ' \\'.length);
      wrapped.push(...(last.length + 1 + piece.length <= room ? [`${last} ${piece}`] : [`${last} \\`, `    ${piece}`]));
    }
    return wrapped;
  });
  return `\nExamples:\n${lines.join('\n')}`;
}
