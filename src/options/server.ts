import { group, option } from './option.js';
import { path, text } from './values.js';

export const SERVER_OPTIONS = group('Server', {
  dir: option(path('dir'), 'holds server.json, and gets the jobs'),
  http: option(text('[host:]port'), 'show the jobs on a page; without a host, on loopback'),
  httpTokenFile: option(path('file'), "the page's token; default: made in --dir (env: FEDBRIDGE_HTTP_TOKEN)"),
  httpCert: option(path('file'), 'a certificate, with which the page is served over HTTPS', { isRare: true }),
  httpKey: option(path('file'), 'its key', { isRare: true }),
});
