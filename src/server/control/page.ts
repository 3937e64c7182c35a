// The page's HTML. It is drawn here, where `markup` escapes all text. web/jobs.js only fetches it again and again.
import { formatCount } from '../../core/text.js';
import { capitalised, card, gauge, tile } from '../../observe/report/layout.js';
import { markup } from '../../observe/report/markup.js';
import type { Content, Markup } from '../../observe/report/markup.js';
import { STYLE } from '../../observe/report/style.js';
import { formatStatus } from '../../run/control/job-status.js';
import type { JobStatus } from '../../run/control/job-status.js';
import { hasEnded } from '../records/job-info.js';
import type { JobDetails, JobInfo, JobState } from '../records/job-info.js';
import type { Action, JobControl } from './job-control.js';

/** Older jobs that have ended are left out of the list. */
const ENDED_JOBS_SHOWN = 200;
const LOG_BYTES_SHOWN = 2 ** 16;
const COUNTED: JobState[] = ['awaiting-approval', 'queued', 'running', 'done', 'failed'];

const PAGE_STYLE = markup`
a { color: #2f62b8; }
main { grid-template-columns: minmax(0, 1fr); }
main table.jobs { font-size: inherit; }
main table.jobs tr :is(td, th):not(:empty) { overflow-wrap: anywhere; padding: 8px 14px 8px 0; text-align: left; vertical-align: top; white-space: normal; width: auto; }
.jobs a, .jobs td:first-child small, .state, button { white-space: nowrap; }
.jobs small { color: #566575; display: block; }
.state { background: #edf0f3; border-radius: 5px; font-size: 13px; padding: 2px 8px; }
.state.running { background: #dbe8fb; } .state.done { background: #d5f0ea; }
.state.failed, .state.rejected { background: #fbe0dc; } .state.awaiting-approval { background: #fff0cc; }
button, input { background: #fff; border: 1px solid #9aa7b3; border-radius: 6px; font: inherit; margin-right: 6px; padding: 3px 12px; }
button { cursor: pointer; }
pre { font-size: 13px; white-space: pre-wrap; }
iframe { border: 0; height: 85vh; width: 100%; }
#notice:empty { display: none; }
@media (max-width: 640px) { .jobs tr { border-top: 1px solid #edf0f3; display: block; padding: 6px 0; } main table.jobs tr td:not(:empty) { border: 0; display: block; padding: 2px 0; } .jobs .head { display: none; } }
`;

export function documentOf(content: Content): string {
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fedbridge jobs</title>
<style>${STYLE}${PAGE_STYLE}</style>
<script type="module" src="/jobs.js"></script>
</head>
<body><p id="notice" class="warning" role="alert"></p><div id="content">${content}</div></body>
</html>
`.source;
}

export const SIGN_IN = markup`<header><p class="eyebrow">fedbridge</p><h1>Jobs</h1></header><main>${card(
  'Sign in',
  "The server's log says which file holds the token.",
  markup`<form><label>Token <input name="token" type="password" autocomplete="off" required></label><button>Sign in</button></form>`,
)}</main>`;

export async function listPage(control: JobControl): Promise<Markup> {
  const jobs = control.list().reverse();
  const ended = jobs.filter(({ state }) => hasEnded(state));
  const shown = [...jobs.filter(({ state }) => !hasEnded(state)), ...ended.slice(0, ENDED_JOBS_SHOWN)];
  const rows = await Promise.all(
    shown.map(async (job) =>
      rowOf(control, job, job.state === 'running' ? (await control.show(job.id)).status : undefined),
    ),
  );
  const head = markup`<tr class="head">${['Job', 'Command', 'State', ''].map((text) => markup`<th>${text}</th>`)}</tr>`;
  const tiles = COUNTED.map((state) =>
    tile(capitalised(state.replace('-', ' ')), formatCount(jobs.filter((job) => job.state === state).length), ''),
  );
  const note =
    shown.length < jobs.length ? 'fedbridge jobs list has the older ones too.' : 'Open jobs first, then the newest.';
  return markup`${headerOf(control, 'Jobs')}<div class="tiles">${tiles}</div>
<main>${card('Jobs', note, rows.length > 0 ? markup`<table class="jobs">${head}${rows}</table>` : 'There is none yet.')}</main>`;
}

export async function jobPage(control: JobControl, id: string): Promise<Markup> {
  const job = await control.show(id);
  const { text } = await control.log(id, -LOG_BYTES_SHOWN);
  const status = job.state === 'running' ? job.status : undefined;
  return markup`${headerOf(control, `Job ${id}`)}<main>
<section><table class="jobs">${rowOf(control, job, status)}</table></section>
${card('Result', '', lines(job.output))}
${card('Files', `In ${job.dir}`, filesOf(job))}
${card('Process', `It has been started ${job.starts === 1 ? 'once' : `${job.starts} times`}.`, lines(job.status && formatStatus(job.status)))}
${card('Log', 'The latest lines.', lines(text))}</main>`;
}

/** The script fills the frame. A report may run no script, and the sandbox makes sure of that. */
export function reportPage(id: string, name: string): Markup {
  return markup`<header><p><a href="/jobs/${id}">Job ${id}</a></p></header>
<iframe sandbox title="${name}" data-source="/jobs/${id}/files/${encodeURIComponent(name)}"></iframe>`;
}

function headerOf({ queue }: JobControl, title: string): Markup {
  const peer = `The peer's server is ${queue.isLinked ? 'connected' : 'not connected'}.`;
  return markup`<header><p class="eyebrow"><a href="/">fedbridge ${queue.role}</a></p><h1>${title}</h1><p>${peer}</p></header>`;
}

function rowOf({ queue }: JobControl, job: JobInfo, status: JobStatus | undefined): Markup {
  const { id, state, command, dataset, reason, submittedAt } = job;
  const mayDecide = state === 'awaiting-approval' && queue.role === 'follower';
  const actions: Action[] = mayDecide ? ['approve', 'reject'] : hasEnded(state) ? [] : ['cancel'];
  const buttons = actions.map(
    (action) => markup`<button data-action="/jobs/${id}/${action}">${capitalised(action)}</button>`,
  );
  return markup`<tr id="job-${id}"><td><a href="/jobs/${id}">${id}</a><small>${submittedAt.slice(0, 16).replace('T', ' ')} UTC</small></td>
<td>${command}<small>on ${dataset}</small></td>
<td><span class="state ${state}">${state}</span><small>${reason}${status && progressOf(status)}</small></td><td>${buttons}</td></tr>`;
}

function progressOf({ phase, progress, step, epoch = 0, epochs, loss }: JobStatus): Markup {
  const share = progress?.total ? progress.done / progress.total : epochs && epoch / epochs;
  const figures = [phase, step > 0 && `step ${formatCount(step)}`, loss !== undefined && `loss ${loss.toPrecision(4)}`];
  return markup`${figures.filter(Boolean).join(', ')}${share ? gauge('training', share) : undefined}`;
}

function filesOf({ id, files }: JobDetails): Markup | undefined {
  const itemOf = (name: string): Content =>
    name.endsWith('.html') ? markup`<a href="/jobs/${id}/reports/${encodeURIComponent(name)}">${name}</a>` : name;
  return files.length > 0
    ? markup`<ul class="chips">${files.map((name) => markup`<li>${itemOf(name)}</li>`)}</ul>`
    : undefined;
}

/** In pieces, since `markup` shortens a long text. */
function lines(text: string | undefined): Markup | undefined {
  const all = text?.trimEnd().split('\n');
  return text ? markup`<pre>${all?.map((line) => markup`${line.match(/.{1,200}/gsu) ?? []}\n`)}</pre>` : undefined;
}
