// The channel's life, as one table. A state names our own half first and the peer's half second: each party sends
// CONNECT until it is accepted, then HEARTBEAT, then CLOSE, and follows the same three from its peer.

/** In Fedlearner's order, so that a state's index is the number that its dashboards show. */
export const STATES = [
  'IDLE',
  'CONNECTING_UNCONNECTED',
  'CONNECTED_UNCONNECTED',
  'CONNECTING_CONNECTED',
  'READY',
  'CONNECTED_CLOSED',
  'CLOSING_CONNECTED',
  'CLOSING_CLOSED',
  'CLOSED_CONNECTED',
  'DONE',
  'ERROR',
] as const;

export type State = (typeof STATES)[number];

/** In the order of their numbers on the wire, from 1. */
export const CALL_TYPES = ['CONNECT', 'HEARTBEAT', 'CLOSE'] as const;
export type CallType = (typeof CALL_TYPES)[number];

export const EVENTS = ['ownConnectAccepted', 'peerConnect', 'closeBegun', 'ownCloseAccepted', 'peerClose'] as const;
export type Event = (typeof EVENTS)[number];

/** Besides a new state: a harmless `repeat`, a call of the peer's to `refuse`, or a `bug` of our own. */
export type Transition = State | 'repeat' | 'refuse' | 'bug';

// prettier-ignore
const TRANSITIONS: Record<State, readonly [Transition, Transition, Transition, Transition, Transition]> = {
  //                       ownConnectAccepted       peerConnect             closeBegun           ownCloseAccepted    peerClose
  IDLE:                   ['bug',                   'refuse',               'bug',               'bug',              'refuse'],
  CONNECTING_UNCONNECTED: ['CONNECTED_UNCONNECTED', 'CONNECTING_CONNECTED', 'bug',               'bug',              'refuse'],
  CONNECTED_UNCONNECTED:  ['repeat',                'READY',                'bug',               'bug',              'refuse'],
  // A peer can close only once it has accepted our CONNECT, so its CLOSE stands in for the lost reply.
  CONNECTING_CONNECTED:   ['READY',                 'repeat',               'bug',               'bug',              'CONNECTED_CLOSED'],
  READY:                  ['repeat',                'repeat',               'CLOSING_CONNECTED', 'bug',              'CONNECTED_CLOSED'],
  CONNECTED_CLOSED:       ['repeat',                'refuse',               'CLOSING_CLOSED',    'bug',              'repeat'],
  CLOSING_CONNECTED:      ['repeat',                'repeat',               'repeat',            'CLOSED_CONNECTED', 'CLOSING_CLOSED'],
  CLOSING_CLOSED:         ['repeat',                'refuse',               'repeat',            'DONE',             'repeat'],
  CLOSED_CONNECTED:       ['repeat',                'repeat',               'repeat',            'repeat',           'DONE'],
  DONE:                   ['repeat',                'refuse',               'repeat',            'repeat',           'repeat'],
  ERROR:                  ['repeat',                'refuse',               'repeat',            'repeat',           'refuse'],
};

/** The call that a party keeps making in each state. */
export const CALL_IN_STATE: Partial<Record<State, CallType>> = {
  CONNECTING_UNCONNECTED: 'CONNECT',
  CONNECTING_CONNECTED: 'CONNECT',
  CONNECTED_UNCONNECTED: 'HEARTBEAT',
  READY: 'HEARTBEAT',
  CONNECTED_CLOSED: 'HEARTBEAT',
  CLOSED_CONNECTED: 'HEARTBEAT',
  CLOSING_CONNECTED: 'CLOSE',
  CLOSING_CLOSED: 'CLOSE',
};

export function transitionOf(state: State, event: Event): Transition {
  return TRANSITIONS[state][EVENTS.indexOf(event)];
}

export function hasConnected(state: State): boolean {
  return STATES.indexOf(state) >= STATES.indexOf('READY') && state !== 'ERROR';
}

export function hasPeerConnected(state: State): boolean {
  return state === 'CONNECTING_CONNECTED' || hasConnected(state);
}

export function hasPeerClosed(state: State): boolean {
  return state === 'CONNECTED_CLOSED' || state === 'CLOSING_CLOSED' || state === 'DONE';
}
