import type { Command } from 'commander';
import { generateKeyPair } from '../../jobs/keygen.js';
import { invalidArgument } from '../../core/errors.js';
import { withDefaults } from '../../options/option.js';
import { COMMANDS } from '../flags/commands.js';
import { printLines } from '../terminal/watching.js';

export async function run(command: Command): Promise<number> {
  const { name, out } = withDefaults(COMMANDS.keygen.options, command.opts());
  if (name === undefined) throw invalidArgument('Give --name, the host name that the certificate is valid for.');
  const { keyPath, certPath, fingerprint, expires } = await generateKeyPair(name, out);
  printLines(
    `Wrote ${keyPath}, which stays here, and ${certPath}, which goes to the peer.`,
    `It expires on ${expires.toISOString().slice(0, 10)}. Its SHA-256, to compare with the peer: ${fingerprint}`,
    `Use: --tls-cert ${certPath} --tls-key ${keyPath} --tls-ca THE_PEERS.crt`,
  );
  return 0;
}
