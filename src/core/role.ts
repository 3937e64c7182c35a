/** The leader holds the labels. */
export type Role = 'leader' | 'follower';

export function otherRole(role: Role): Role {
  return role === 'leader' ? 'follower' : 'leader';
}
