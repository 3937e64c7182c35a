// Stands in for gRPC: lanes of encoded frames between two addresses, and the faults that one seed chooses.
import { retryDelayMs } from '../../../../src/link/channel/backoff.js';
import { otherRole } from '../../../../src/core/role.js';
import { decodeFrame, encodeFrame } from '../../../../src/link/transport/native/frame-codec.js';

const OPPOSITE = { in: 'out', out: 'in' };
const FAULTS = ['cut', 'cutOneEnd', 'silence', 'loseReplies', 'silenceAll', 'outage'];

/** One end of a connection. It is the `Lane` that a driver sees. */
class End {
  isOpen = true;
  /** Whatever this end sends is lost, its hang-up too. */
  isMuted = false;
  #bytesRead = 0;
  #inFlight = 0;
  #lastDueMs = 0;

  constructor(network, party, direction, origin) {
    Object.assign(this, { network, party, direction, origin });
  }

  canWrite() {
    return this.#inFlight < this.network.framesInFlight;
  }

  bytesRead() {
    return this.#bytesRead;
  }

  write(frame) {
    const bytes = encodeFrame(frame).toBuffer();
    this.network.handleWrite(this, frame);
    this.#inFlight++;
    this.transmit((other) => {
      if (this.#inFlight-- === this.network.framesInFlight) this.events?.onWritable();
      other.#bytesRead += bytes.length;
      other.events?.onFrame(() => decodeFrame(bytes));
    });
  }

  end() {
    this.transmit((other) => other.destroy());
  }

  destroy() {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.network.ends.delete(this);
    this.end();
    this.network.clock.after(0, () => {
      this.events?.onClosed();
      this.onGone?.();
    });
  }

  /** In order, after a delay. */
  transmit(arrive) {
    const { clock } = this.network;
    if (this.isMuted) return;
    this.#lastDueMs = Math.max(this.#lastDueMs, clock.nowMs() + this.network.delayMs());
    clock.after(this.#lastDueMs - clock.nowMs(), () => this.other.isOpen && !this.isMuted && arrive(this.other));
  }
}

export class Network {
  ends = new Set();
  /** Who is at each role's address. */
  parties = {};
  #downUntilMs = 0;

  /** `faultChance` is for each frame written from `faultsFromMs` to `healAtMs`. */
  constructor(clock, random, { longestDelayMs, framesInFlight, faultChance, faultsFromMs, healAtMs }, note) {
    Object.assign(this, { clock, random, longestDelayMs, framesInFlight, faultChance, faultsFromMs, healAtMs, note });
  }

  delayMs() {
    return 1 + this.random.below(this.longestDelayMs);
  }

  handleWrite(end, frame) {
    const nowMs = this.clock.nowMs();
    this.note?.(`${end.party.hello.role} writes on ${end.origin} ${end.direction}`, frame);
    if (nowMs < this.faultsFromMs || nowMs >= this.healAtMs || this.random.next() >= this.faultChance) return;
    const fault = FAULTS[this.random.below(FAULTS.length)];
    this.clock.after(this.random.below(this.longestDelayMs), () => this.#strike(fault, end));
  }

  #strike(fault, end) {
    if (this.clock.nowMs() >= this.healAtMs || !end.isOpen) return;
    this.note?.(`fault: ${fault} at the ${end.party.hello.role}'s ${end.origin} ${end.direction}`);
    if (fault === 'loseReplies') return void (end.other.isMuted = true);
    const struck = fault === 'silenceAll' || fault === 'outage' ? [...this.ends] : [end, end.other];
    for (const each of struck) each.isMuted = true;
    if (fault === 'cutOneEnd') struck[this.random.below(2)].destroy();
    if (fault === 'cut' || fault === 'outage') for (const each of struck) each.destroy();
    if (fault === 'outage') this.#downUntilMs = Math.min(this.healAtMs, this.clock.nowMs() + this.random.below(1000));
  }

  /** The party's connections end, and its peer is told unless the machine went too. */
  remove(party, isSilent) {
    if (this.parties[party.hello.role] === party) delete this.parties[party.hello.role];
    party.isGone = true;
    for (const end of [...this.ends].filter((each) => each.party === party)) {
      end.isMuted ||= isSilent;
      end.destroy();
    }
  }

  /** Keeps one lane dialled, as `GrpcLanes` does. */
  dial(party, direction, failures = 0) {
    if (party.isGone) return;
    const near = new End(this, party, direction, 'dialled');
    const far = new End(this, this.parties[otherRole(party.hello.role)], OPPOSITE[direction], 'accepted');
    Object.assign(near, { other: far });
    Object.assign(far, { other: near });
    const cancelTimeout = this.clock.after(party.driver.silenceLimitMs, () => near.destroy());
    near.onGone = () => {
      cancelTimeout();
      const count = near.events ? 1 : failures + 1;
      if (!party.isGone) this.clock.after(retryDelayMs(count), () => this.dial(party, direction, count));
    };
    if (!far.party || this.clock.nowMs() < this.#downUntilMs) return near.destroy();
    this.ends.add(near).add(far);
    const addressee = party.driver.settledPeer?.identifier;
    near.transmit(() => {
      const refusal = far.party.peerAdmission.checkCaller(party.hello, addressee);
      far.transmit(() => {
        cancelTimeout();
        const verdict = refusal ?? party.peerAdmission.checkCallee(far.party.hello);
        if (!verdict) return void (near.events = party.driver.attach(near, far.party.hello));
        party.peerAdmission.handleRefusal(verdict);
        near.destroy();
      });
      if (!refusal) far.events = far.party.driver.attach(far, party.hello);
    });
  }
}
