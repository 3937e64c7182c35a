// Ten minutes of `fedbridge serve` under wrk, with 20 rollouts and 5 restarts of the follower. Argument: the seconds.
import { on } from 'node:events';
import { readFileSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ROLES, linkFlags, startCommand, trainPair } from './support/commands.js';
import { scratchDirectory, unusedPort } from './support/processes.js';
import { isQuick, median } from './support/rounds.js';
import { runWrk, servingData, startBareServer, startServing, stopAll, untilHealthy } from './support/serving.js';
import { atLeast, atMost, printFigure, printHeading, printRatio } from './support/table.js';

const ROLLOUTS = 20;
const ROLLOUTS_PER_RESTART = 4;
/** About 200 requests a second. */
const LOAD = { connections: 40, pauseMs: 200 };

/** The scores of `predict`, as a Lua table by id. */
async function expectedScores(trained, files) {
  const link = await linkFlags();
  const start = (role) =>
    startCommand(['predict', ...link[role], '--from', trained[role].dir, '--data', files[role].data]);
  const [{ stdout }] = await Promise.all(ROLES.map((role) => start(role).ended));
  const rows = stdout.trim().split('\n').slice(1);
  return `{${rows.map((line) => line.replace(/^(.*),.*,/, '["$1"]=')).join()}}`;
}

/** wrk checks every answer, and prints each that is wrong or refused with its time in seconds since 1970. */
const checkingScript = (scoresByRun) => `
local expected = {${scoresByRun.join(',\n')}}
function response(status, headers, body)
  if status ~= 200 then return print("refused", status, os.time()) end
  local run, id, score = body:match('"runId":"(.-)".*"id":"(.-)".*"score":([^,}]+)')
  local wanted = expected[run] and expected[run][id]
  if not (wanted and tonumber(score) and math.abs(tonumber(score) - wanted) < 1e-5) then print("wrong", body) end
end`;

const residentMiB = ({ child }) =>
  Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))[1]) / 1024;

export async function run(seconds = isQuick ? 60 : 600) {
  const { files, leaderRows, followerRows } = servingData();
  const [runs, scoresByRun] = [[], []];
  for (const seed of [1, 2]) {
    const trained = await trainPair(files, ['--align', 'ordered', '--epochs', 2], { leaderFlags: ['--seed', seed] });
    runs.push(trained);
    scoresByRun.push(`["${trained.leader.summary.runId}"]=${await expectedScores(trained, files)}`);
  }
  const [dir, link, port, lookupPort] = [scratchDirectory(), await linkFlags(), await unusedPort(), await unusedPort()];
  const pointAt = (role, trained) => {
    symlinkSync(trained[role].dir, join(dir, 'next'));
    renameSync(join(dir, 'next'), join(dir, role));
  };
  const own = { leader: ['--http', port], follower: ['--lookup-url', `http://127.0.0.1:${lookupPort}`] };
  const start = (role) =>
    startServing([...link[role], '--from', join(dir, role), ...own[role]], { lifeMs: 2000 * seconds });
  for (const role of ROLES) pointAt(role, runs[0]);
  const service = startBareServer(lookupPort, followerRows, { lifeMs: 2000 * seconds });
  const parties = { leader: start('leader'), follower: start('follower') };
  await untilHealthy(port);

  const load = runWrk(port, leaderRows, { ...LOAD, seconds, lua: checkingScript(scoresByRun) });
  const [startMs, turnMs] = [Date.now(), (1000 * seconds) / (ROLLOUTS + 1)];
  const absences = [];
  const memory = { leader: [], follower: [] };
  for (let rollout = 1; rollout <= ROLLOUTS; rollout++) {
    await sleep(Math.max(0, startMs + rollout * turnMs - Date.now()));
    for (const role of ROLES) memory[role].push(residentMiB(parties[role]));
    const trained = runs[rollout % 2];
    for (const role of rollout % 3 ? ROLES : ROLES.toReversed()) {
      pointAt(role, trained);
      parties[role].child.kill('SIGHUP');
      await sleep(turnMs / 10);
    }
    await untilHealthy(port, ({ runId }) => runId === trained.leader.summary.runId);
    if (rollout % ROLLOUTS_PER_RESTART !== ROLLOUTS_PER_RESTART - 1) continue;
    const sinceMs = Date.now();
    parties.follower.child.kill(absences.length % 2 ? 'SIGTERM' : 'SIGKILL');
    await parties.follower.ended;
    parties.follower = start('follower');
    // The leader takes up to 3 s to miss a follower that was killed, so its health alone does not show the return.
    for await (const [text] of on(parties.follower.child.stderr, 'data')) if (text.includes('Connected')) break;
    await untilHealthy(port);
    absences.push([Math.floor(sinceMs / 1000), Math.ceil(Date.now() / 1000)]);
  }
  const { rate, p99Ms, socketErrors, stdout } = await load;
  await stopAll([service, ...Object.values(parties)]);
  const logs = await Promise.all(ROLES.map(async (role) => `${role}:\n${(await parties[role].ended).stderr}`));

  const refusals = [...stdout.matchAll(/^refused\t(\d+)\t(\d+)/gm)].map((match) => match.slice(1).map(Number));
  const excused = refusals.filter(
    ([status, at]) => status === 503 && absences.some(([from, to]) => from <= at && at <= to),
  );
  if (excused.length < refusals.length) console.log(...logs, absences, new Set(refusals.map(String)));
  printHeading(`${seconds} s of load, with ${ROLLOUTS} rollouts.`);
  printFigure('requests', '', [rate * seconds]);
  printFigure('p99', 'ms', [p99Ms]);
  printFigure('restarts of the follower', '', [absences.length], atLeast(5));
  printFigure('503 while the follower was away', '', [excused.length]);
  printFigure('other failures', '', [refusals.length - excused.length + socketErrors], atMost(0));
  printFigure('wrong scores', '', [stdout.match(/^wrong/gm)?.length ?? 0], atMost(0));
  printHeading('Resident memory in the last quarter. The first quarter is warm-up.', 'second quarter');
  for (const role of ROLES) {
    const quarter = (at) => [median(memory[role].slice((at * ROLLOUTS) / 4, ((at + 1) * ROLLOUTS) / 4))];
    printRatio(role, 'MiB', quarter(3), quarter(1), atMost(1.1));
  }
}
