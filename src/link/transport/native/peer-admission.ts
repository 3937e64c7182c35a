import { admit } from '../../channel/identity.js';
import type { Hello, Refusal } from '../../channel/identity.js';
import { publicError } from '../../../core/errors.js';
import { otherRole } from '../../../core/role.js';
import type { SessionDriver } from './session-driver.js';

/** Decides which lanes a session gets, and fails it when its peer turns out to have been restarted. */
export class Gatekeeper {
  /** Who last answered at the address that we dial. */
  private dialledIdentifier?: string;

  constructor(
    private readonly hello: Hello,
    private readonly driver: SessionDriver,
  ) {}

  /** Judges a caller that holds the token. It names us in `addressee` once it has settled on a peer. */
  judgeCaller(caller: Hello, addressee: string | undefined): Refusal | undefined {
    const refusal = this.judgeParty(caller);
    return addressee && addressee !== this.hello.identifier ? 'OTHER_INSTANCE' : refusal;
  }

  /** Judges the party that accepted our call. */
  judgeAnswerer(answerer: Hello): Refusal | undefined {
    const refusal = this.judgeParty(answerer);
    if (!refusal) this.dialledIdentifier = answerer.identifier;
    return refusal;
  }

  handleRefusal(refusal: Refusal): void {
    const { settledPeer, laneCount, isOver } = this.driver;
    const hasLeftItsAddress = refusal === 'OTHER_INSTANCE' && this.dialledIdentifier === settledPeer?.identifier;
    if (hasLeftItsAddress && laneCount === 0 && !isOver) this.reportRestart();
  }

  private judgeParty(party: Hello): Refusal | undefined {
    const { settledPeer, isOver } = this.driver;
    const admission = admit(this.hello, settledPeer, party);
    if (admission === 'SAME_ROLE' || admission === 'NO_COMMON_VERSION') return admission;
    if (isOver && party.identifier !== settledPeer?.identifier) return 'TRY_AGAIN';
    if (admission !== 'RESTARTED') return admission === 'ADMIT' ? undefined : admission;
    this.reportRestart();
    return 'TRY_AGAIN';
  }

  private reportRestart(): void {
    this.driver.fail(publicError('PEER_LOST', `Lost the ${otherRole(this.hello.role)}: it has been restarted.`));
  }
}
