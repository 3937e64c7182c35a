/** Far above real use: they exist so that a wrong or damaged file is refused before it fills the memory. */
export const MAX_LINE_CHARS = 4 * 2 ** 20;
export const MAX_RECORD_BYTES = 16 * 2 ** 20;
export const MAX_PIPE_BYTES = 4 * 2 ** 30;
export const MAX_WORKBOOK_BYTES = 500 * 2 ** 20;
/** Twice the rows of a spreadsheet, which may export all of its empty ones. */
export const MAX_BLANK_LINES = 2 ** 21;
export const MAX_BLANK_CHARS = 2 ** 27;
export const MAX_ID_CHARS = 65_536;
export const MAX_COLUMNS = 50_000;
export const MAX_CATEGORIES = 2_000_000;
export const MAX_CLASSES = 10_000;
export const MAX_ROWS = 16_000_000;
export const MAX_PADDED_VALUES = 2 ** 28;
export const MAX_BLOCKS = 1_000_000;
/** The longest that reading holds up the event loop. */
export const MAX_BUSY_MS = 20;
