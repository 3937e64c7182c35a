import { createHash, timingSafeEqual } from 'node:crypto';

/** Takes the same time however much of the token is right. */
export function tokensMatch(own: string, offered: string): boolean {
  const digest = (token: string): Buffer => createHash('sha256').update(token).digest();
  return timingSafeEqual(digest(own), digest(offered));
}
