// One life of a simulated party: the real bridge, driver and admission, under a program that checks what it receives.
import assert from 'node:assert/strict';
import { Iterations } from '../../../../src/link/bridge/iterations.js';
import { PROTOCOL_VERSIONS } from '../../../../src/link/channel/identity.js';
import { creditCost } from '../../../../src/link/channel/message.js';
import { silentLogger } from '../../../../src/core/logger.js';
import { otherRole } from '../../../../src/core/role.js';
import { noStats } from '../../../../src/core/stats.js';
import { PeerAdmission } from '../../../../src/link/transport/native/peer-admission.js';
import { SessionDriver } from '../../../../src/link/transport/native/session-driver.js';

const contentOf = (role, iteration, index, size) => Buffer.alloc(size, `${role} ${iteration} ${index}.`);
const labelOf = ({ kind, iteration, name = '' }) => `${kind} ${iteration} ${name}`;
const largest = ({ sends }) => Math.max(0, ...sends.flat());

export class Party {
  sent = [];
  deliveredCount = 0;
  isConnected = false;
  hasCrashed = false;
  isGone = false;

  constructor(world, role, expectedRunKey) {
    const { clock, scenario } = world;
    Object.assign(this, { world, role, plan: scenario[role], peerPlan: scenario[otherRole(role)] });
    const { heartbeatTimeoutMs, maxBufferedBytes, streamQueueSize } = this.plan;
    const limits = { role, heartbeatTimeoutMs, maxBufferedBytes, maxTensorBytes: 2 ** 30 };
    const identifier = `${role} ${world.lives.size}`;
    this.hello = { ...limits, versions: PROTOCOL_VERSIONS, identifier, runKey: role, expectedRunKey };
    const settings = { ...limits, streamQueueSize, receiveTimeoutMs: 1e6, logger: silentLogger, stats: noStats };
    this.bridge = new Iterations(settings, clock, (listener) => this.#watchedDriver(settings, listener));
    this.driver = this.bridge.link;
    this.peerAdmission = new PeerAdmission(this.hello, this.driver);
    this.mostQueuedBytes = maxBufferedBytes + largest(this.plan);
    this.mostHeldBytes = maxBufferedBytes + creditCost(largest(this.peerPlan), 't0');
    world.lives.set(identifier, this);
  }

  get peer() {
    return this.world.lives.get(this.driver.settledPeer?.identifier);
  }

  #watchedDriver(settings, listener) {
    const driver = new SessionDriver(settings, this.world.clock, {
      onMessage: (message) => {
        const expected = this.peer.sent[this.deliveredCount++];
        if (labelOf(message) !== expected) this.world.complain(`${labelOf(message)} came in place of ${expected}`);
        this.world.markProgress();
        listener.onMessage(message);
      },
      onRoom: () => listener.onRoom(),
      onPeerClosed: () => listener.onPeerClosed(),
      onFailure: (error) => listener.onFailure(error),
    });
    const send = driver.send.bind(driver);
    driver.send = (message) => {
      this.sent.push(labelOf(message));
      send(message);
    };
    return driver;
  }

  checkBounds() {
    const { queuedBytes = 0, queuedMessages = 0 } = this.driver.session?.outbox ?? {};
    assert(queuedBytes < this.mostQueuedBytes, 'too many bytes are queued');
    assert(queuedMessages <= this.plan.streamQueueSize, 'too many messages are queued');
    assert(this.bridge.mailbox.heldBytes < this.mostHeldBytes, 'too many bytes are held');
  }

  async run() {
    const { world, plan, bridge } = this;
    await Promise.race([this.driver.ready, this.driver.ended]);
    if (bridge.failure) throw bridge.failure;
    this.isConnected = true;
    world.markProgress();
    for (const iteration of plan.sends.keys()) {
      await world.think(world.random.below(plan.longestStepMs));
      await bridge.start();
      await Promise.all([this.#sendAll(iteration), this.#receiveAll(iteration)]);
      await bridge.commit();
    }
    await world.think(plan.closesAfterMs);
    await bridge.close();
  }

  async #sendAll(iteration) {
    for (const [index, size] of this.plan.sends[iteration].entries()) {
      const data = contentOf(this.role, iteration, index, size);
      await this.bridge.send(`t${index}`, { dtype: 'uint8', shape: [size], data });
      data.fill(0);
    }
  }

  async #receiveAll(iteration) {
    const { random, scenario } = this.world;
    const sizes = this.peerPlan.sends[iteration];
    if (!sizes) {
      const error = await this.bridge.receive('t0').catch((caught) => caught);
      if (error.code !== 'NOT_SENT') throw error;
      return;
    }
    const indices = [...sizes.keys()];
    for (const index of scenario.readsFreely ? random.shuffle(indices).slice(random.below(2)) : indices) {
      const { tensor } = await this.bridge.receive(`t${index}`);
      assert(
        contentOf(otherRole(this.role), iteration, index, sizes[index]).equals(tensor.data),
        'a tensor is damaged',
      );
    }
  }
}
