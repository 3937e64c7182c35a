export { Bridge, Channel } from './connect.js';
export type { AnyMessage, BridgeOptions, ChannelOptions } from './connect.js';
export { FedbridgeError } from './core/errors.js';
export type { ErrorCode } from './core/errors.js';
export type { Logger } from './core/logger.js';
export type { Role } from './core/role.js';
export type { MetricName, Stats } from './core/stats.js';
export type { DType, Tensor, TensorSpec, Tensors } from './core/tensor.js';
