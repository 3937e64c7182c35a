import { Piscina } from 'piscina';

/**
 * The threads that decode Parquet files and workbooks. Their libraries cannot be interrupted, and on a damaged file they
 * may fill the heap or reject promises that nobody awaits. In a thread, that ends only the read.
 */
export const decoderThreads = new Piscina({ minThreads: 0, maxThreads: 4, idleTimeout: 1000, execArgv: [] });

// A crash during a task rejects that task. One between tasks loses nothing.
decoderThreads.on('error', () => {});
