// The job server's page. The server draws the HTML. This script sends the token with each request, keeps the page
// fresh, and posts what the buttons ask for. The token is kept for this tab and this origin alone.
const REFRESH_MS = 1000;
const NO_ANSWER = 'The server does not answer. This page may be out of date.';

const content = document.querySelector('#content');
const notice = document.querySelector('#notice');
let shownHtml;

async function call(path, method = 'GET') {
  const headers = { authorization: `Bearer ${sessionStorage.getItem('token')}` };
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(30_000) });
  return { status: response.status, html: await response.text() };
}

const contentOf = (html) => new DOMParser().parseFromString(html, 'text/html').querySelector('#content');

async function refresh() {
  if (!sessionStorage.getItem('token')) return;
  const { status, html } = await call(location.pathname);
  if (notice.textContent === NO_ANSWER) notice.textContent = '';
  if (status === 401) {
    sessionStorage.removeItem('token');
    notice.textContent = 'That token is wrong.';
  }
  if (html === shownHtml) return;
  shownHtml = html;
  update(content, contentOf(html));
  const frame = content.querySelector('iframe');
  if (frame) frame.srcdoc = (await call(frame.dataset.source)).html;
}

/** Replaces only what differs, so that a button under the pointer, the focus and a selection all stay. */
function update(old, fresh) {
  const isAlike = old.cloneNode().isEqualNode(fresh.cloneNode()) && old.childNodes.length === fresh.childNodes.length;
  if (isAlike) [...fresh.childNodes].forEach((child, at) => update(old.childNodes[at], child));
  else if (old === content) content.replaceChildren(...fresh.childNodes);
  else old.replaceWith(fresh);
}

const reportSilence = () => (notice.textContent = NO_ANSWER);

async function act(path) {
  const { status, html } = await call(path, 'POST');
  notice.textContent = status === 200 ? '' : (contentOf(html)?.textContent ?? html);
  await refresh();
}

document.addEventListener('submit', (event) => {
  event.preventDefault();
  // A header cannot carry other characters. With them replaced, the server says that the token is wrong.
  sessionStorage.setItem(
    'token',
    new FormData(event.target)
      .get('token')
      .trim()
      .replace(/[^ -\xff]/g, '?'),
  );
  notice.textContent = '';
  refresh().catch(reportSilence);
});

document.addEventListener('click', ({ target: { dataset, textContent } }) => {
  const path = dataset?.action;
  if (!path) return;
  // Rows move as jobs come and go, so the question names the job that was really under the pointer.
  if (confirm(`${textContent} the job ${path.split('/')[2]}?`)) act(path).catch(reportSilence);
});

for (;;) {
  await refresh().catch(reportSilence);
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
