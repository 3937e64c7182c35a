// Kills either party, or both, at seeded points of real runs, and compares each run's files with a calm run's.
// `node bench/soak.js KILLS [SEED]` runs a longer one.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { freePort } from '../dist/core/net/free-port.js';
import { packagePath } from '../dist/core/package-path.js';
import { Random } from '../dist/core/random.js';

const ROLES = ['leader', 'follower'];
const COMPARED = ['leader/model.onnx', 'follower/model.onnx', 'leader/metrics.jsonl'];
const CRASH_HOOK = new URL('../test/fixtures/job/crash.js', import.meta.url).href;
const KILLS_PER_RUN = 7;
const SHARE_KILLED_TOGETHER = 0.15;

/** The leader's flags. Each takes some 50 steps or more, on the bundled example. */
const SCHEDULES = [
  '--epochs 8 --checkpoint-every 3 --pipeline-depth 3 --codec int8 --label-noise 5',
  '--epochs 8 --checkpoint-every 4',
  '--lr 0.05 --checkpoint-every 5 --label-epsilon 3',
  '--method trees --bins 6 --depth 3 --lr 1 --checkpoint-every 4',
];

/** In the order in which a run meets them. Each gives a point for the crash hook. */
const PHASES = {
  'start-up': (below) =>
    [
      { at: 'starting', afterMs: 1 + below(150) },
      { at: 'connecting|handshake', nth: 1 + below(4) },
    ][below(2)],
  matching: (below) =>
    [
      { at: 'sending (psi|uses)', nth: 1 + below(4), afterMs: below(20) },
      { at: 'saving plan', nth: 1 + below(2) },
    ][below(2)],
  step: (below) => ({ at: 'sending _ckpt', nth: 1 + below(20), afterMs: below(3) }),
  checkpoint: (below) => ({ at: 'saving step', nth: 1 + below(6), afterMs: 50 * below(2), stalls: true }),
  validation: (below) => ({ at: 'sending verdict', nth: 1 + below(2) }),
  'last word': (below) => ({ at: 'sending finished|saving finished', nth: 1 + below(4) }),
  export: (below) => ({ at: 'saving (model|preprocess|summary|report)', nth: 1 + below(8) }),
};

/** Trees have a set-up, and other messages in a step. */
const TREE_PHASES = {
  'start-up': PHASES['start-up'],
  matching: PHASES.matching,
  'set-up': (below) => ({ at: 'sending (offer|task|nonce|hint)', nth: 1 + below(6) }),
  step: (below) => ({ at: 'sending (query|reply|cuts|bits|kept)', nth: 1 + below(150), afterMs: below(3) }),
  checkpoint: PHASES.checkpoint,
  'last word': PHASES['last word'],
  export: PHASES.export,
};
const isTrees = (schedule) => schedule.startsWith('--method');

function planKills(random, count, points) {
  const below = (bound) => random.below(bound);
  const phases = Object.keys(points);
  return Array.from({ length: count }, () => below(phases.length))
    .sort()
    .map((index) => ({
      role: ROLES[below(2)],
      phase: phases[index],
      crash: points[phases[index]](below),
      takesPeer: random.next() < SHARE_KILLED_TOGETHER,
    }));
}

/** One run, in which each party is started again whenever it is killed. */
class Trial {
  kills = [];
  /** Each in ms until the survivor went on: since the peer's restart, and since the peer was ready to connect. */
  recoveries = [];
  log = '';
  #live = {};
  #hasFailed = false;

  constructor({ dir, schedule, secretFile, ports }) {
    Object.assign(this, { dir, schedule, secretFile, ports, token: randomBytes(16).toString('hex') });
  }

  async run(planned) {
    const codes = await Promise.all(ROLES.map((role) => this.#keepRunning(role, planned)));
    if (this.#hasFailed) throw new Error(`The parties ended with ${codes}:\n${this.log}`);
    return COMPARED.map((name) => fs.readFileSync(path.join(this.dir, name)));
  }

  async #keepRunning(role, planned) {
    const own = planned.filter((kill) => kill.role === role);
    const peer = ROLES.find((other) => other !== role);
    for (;;) {
      const party = (this.#live[role] = this.#start(role, peer, own[0]?.crash));
      const [code, signal] = await once(party.child, 'close');
      this.log += `${role} ended with ${code ?? signal}\n`;
      if (signal !== 'SIGKILL' || this.#hasFailed) {
        this.#hasFailed ||= code !== 0;
        if (this.#hasFailed) this.#live[peer].child.kill('SIGKILL');
        return code;
      }
      const kill = party.isTakenAlong ? { role, phase: 'with its peer' } : own.shift();
      this.kills.push(kill);
      if (kill.takesPeer) this.#live[peer].isTakenAlong = this.#live[peer].child.kill('SIGKILL');
    }
  }

  #start(role, peer, crash = {}) {
    const flags = [
      ...['--role', role, '--listen', this.ports[role], '--peer', `127.0.0.1:${this.ports[peer]}`],
      ...['--out', path.join(this.dir, role), '--start-timeout', 15],
      ...['--secret-file', this.secretFile],
      ...this.schedule.split(' ').slice(0, role === 'leader' ? Infinity : isTrees(this.schedule) ? 2 : 0),
    ];
    const child = spawn(process.execPath, ['--import', CRASH_HOOK, packagePath('dist/cli/main.js'), ...flags], {
      env: { ...process.env, ORT_DISABLE_TELEMETRY: '1', FEDBRIDGE_TOKEN: this.token, CRASH: JSON.stringify(crash) },
      stdio: ['ignore', 'ignore', 'pipe'],
    });
    this.log += `${role} starts, to crash at ${JSON.stringify(crash)}\n`;
    const party = { child, startedAtMs: performance.now() };
    child.stderr.on('data', (bytes) => this.#hear(role, party, this.#live[peer], bytes.toString()));
    return party;
  }

  #hear(role, party, peer, text) {
    const nowMs = performance.now();
    this.log += text.replace(/^(?=.)/gm, `${role}: `);
    if (text.includes('Ready to connect')) party.readyAtMs ??= nowMs;
    if (text.includes('Resuming from') && party.readyAtMs < peer.startedAtMs && peer.readyAtMs) {
      this.recoveries.push({ sinceRestartMs: nowMs - peer.startedAtMs, sinceReadyMs: nowMs - peer.readyAtMs });
    }
  }
}

/** Goes on until at least `kills` have struck. Throws, with both parties' logs, at the first run that goes wrong. */
export async function soak({ kills, seed = 0, firstPort, firstRun = 0 }) {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-soak-'));
  const secretFile = path.join(root, 'secret');
  fs.writeFileSync(secretFile, `The secret of the soak with seed ${seed}`);
  const ports = {};
  for (const [at, role] of ROLES.entries()) ports[role] = firstPort ? firstPort + at : await freePort('127.0.0.1');
  const trialIn = (name, schedule) => new Trial({ dir: path.join(root, name), schedule, secretFile, ports });
  const result = { runs: 0, kills: [], recoveries: [] };
  const calmFiles = [];
  try {
    while (result.kills.length < kills) {
      const run = firstRun + result.runs++;
      const kind = run % SCHEDULES.length;
      calmFiles[kind] ??= await trialIn(`calm-${kind}`, SCHEDULES[kind]).run([]);
      const trial = trialIn(`run-${run}`, SCHEDULES[kind]);
      const points = isTrees(SCHEDULES[kind]) ? TREE_PHASES : PHASES;
      const files = await trial.run(planKills(new Random('soak', seed, run), KILLS_PER_RUN, points));
      const differing = COMPARED.filter((_, at) => !files[at].equals(calmFiles[kind][at]));
      if (differing.length > 0) throw new Error(`Run ${run} of seed ${seed} differs in ${differing}:\n${trial.log}`);
      result.kills.push(...trial.kills);
      result.recoveries.push(...trial.recoveries);
    }
    return result;
  } finally {
    fs.rmSync(root, { recursive: true, force: true });
  }
}

export async function run(settings = { kills: 20 }) {
  const { runs, kills, recoveries } = await soak(settings);
  console.log(`${kills.length} kills in ${runs} runs. Every run ended with the calm run's ${COMPARED.join(', ')}.`);
  const counts = {};
  for (const { phase, role } of kills) (counts[phase] ??= { leader: 0, follower: 0 })[role]++;
  console.table(counts);
  for (const [key, since] of Object.entries({
    sinceRestartMs: 'was started again',
    sinceReadyMs: 'was ready to connect',
  })) {
    const sorted = recoveries.map((recovery) => Math.round(recovery[key])).sort((a, b) => a - b);
    const figures = `${sorted[sorted.length >> 1]} ms (median of ${sorted.length}; at most ${sorted.at(-1)})`;
    if (sorted.length > 0) console.log(`A survivor went on ${figures} after its peer ${since}.`);
  }
}

if (process.argv[1] === import.meta.filename) {
  await run({ kills: Number(process.argv[2] ?? 200), seed: Number(process.argv[3] ?? 0) });
}
