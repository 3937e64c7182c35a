import { once } from 'node:events';
import { join } from 'node:path';
import { LOOPBACK, startProcess, unusedPort } from './processes.js';

function startParty(role) {
  const args = ['--expose-gc', join(import.meta.dirname, 'link-party.js'), role];
  const { child, ended } = startProcess(process.execPath, args, { withMessages: true });
  return {
    async ask(command, settings) {
      child.send({ command, settings });
      const [{ result }] = await Promise.race([once(child, 'message'), ended]);
      return result;
    },
    stop() {
      child.kill();
      return ended.catch(() => {});
    },
  };
}

/** Two processes, and named links between them. A link that is given a `proxy` goes through it. */
export class LinkPair {
  #parties = { leader: startParty('leader'), follower: startParty('follower') };

  /** Resolves to the leader's result and the follower's. */
  askBoth(command, settings) {
    return Promise.all(Object.values(this.#parties).map((party) => party.ask(command, settings)));
  }

  async openRaw(name, { proxy } = {}) {
    const port = await unusedPort();
    await this.#parties.follower.ask('listenRaw', { host: LOOPBACK, port });
    await this.askBoth('openRaw', { name, host: LOOPBACK, port: proxy ? await proxy.via(port) : port });
  }

  /** `tls` holds the options of each role. */
  async openBridge(name, { protocol = 'fedbridge', tls, proxy } = {}) {
    const ports = { leader: await unusedPort(), follower: await unusedPort() };
    const open = async (role, peerPort) => {
      const peer = `${LOOPBACK}:${proxy ? await proxy.via(peerPort) : peerPort}`;
      const options = { role, listen: `${LOOPBACK}:${ports[role]}`, peer, protocol, tls: tls?.[role] };
      await this.#parties[role].ask('openBridge', { name, options });
    };
    await Promise.all([open('leader', ports.follower), open('follower', ports.leader)]);
  }

  /** The leader's mean time for `work`, which is `roundTrip` or `oneWay`, in ms. */
  async time(name, work, bytes, count) {
    const [meanMs] = await this.askBoth('time', { name, work, bytes, count });
    return meanMs;
  }

  async close() {
    await this.askBoth('close');
    await Promise.all(Object.values(this.#parties).map((party) => party.stop()));
  }
}
