import { admit } from '../../channel/identity.js';
import type { Hello, Refusal } from '../../channel/identity.js';
import { publicError } from '../../../core/errors.js';
import { otherRole } from '../../../core/role.js';
import type { RestartRules } from '../net/settings.js';
import type { SessionDriver } from './session-driver.js';

/** Decides which lanes a session gets, and fails it when its peer turns out to have been restarted. */
export class PeerAdmission {
  /** Who last answered at the address that we dial. */
  private dialledIdentifier?: string;

  constructor(
    private readonly hello: Hello,
    private readonly driver: SessionDriver,
    private readonly restartRules?: RestartRules,
  ) {}

  /**
   * Checks a caller that holds the token. A caller that already has a peer gives that peer's identifier as `addressee`.
   */
  checkCaller(caller: Hello, addressee: string | undefined): Refusal | undefined {
    const refusal = this.checkParty(caller);
    return addressee && addressee !== this.hello.identifier ? 'OTHER_INSTANCE' : refusal;
  }

  /** Checks the party that accepted our call. */
  checkCallee(callee: Hello): Refusal | undefined {
    const refusal = this.checkParty(callee);
    if (!refusal) this.dialledIdentifier = callee.identifier;
    return refusal;
  }

  handleRefusal(refusal: Refusal): void {
    const { settledPeer, laneCount, isOver } = this.driver;
    const hasLeftItsAddress = refusal === 'OTHER_INSTANCE' && this.dialledIdentifier === settledPeer?.identifier;
    if (hasLeftItsAddress && laneCount === 0 && !isOver) this.reportRestart();
  }

  private checkParty(party: Hello): Refusal | undefined {
    const { settledPeer, isOver } = this.driver;
    const admission = admit(this.hello, settledPeer, party);
    if (admission === 'SAME_ROLE' || admission === 'NO_COMMON_VERSION') return admission;
    if (isOver && party.identifier !== settledPeer?.identifier) return 'TRY_AGAIN';
    const isRestart =
      admission === 'RESTARTED' ||
      (admission === 'TAKEN' && this.restartRules?.isRestart(party.runKey, this.driver.laneCount > 0));
    if (!isRestart) return admission === 'ADMIT' ? undefined : admission;
    this.reportRestart();
    return 'TRY_AGAIN';
  }

  private reportRestart(): void {
    this.driver.fail(
      publicError(
        'PEER_LOST',
        `Lost the ${otherRole(this.hello.role)}: it has been restarted, or had given this link up and is making a new one.`,
      ),
    );
  }
}
