import { markup } from './markup.js';

export const STYLE = markup`
* { box-sizing: border-box; margin: 0; print-color-adjust: exact; }
html { background: #f4f6f8; color: #1b2733; font: 15px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; }
body { max-width: 1040px; margin: auto; padding: 36px 20px; overflow-wrap: anywhere; }
h1 { font-size: 28px; line-height: 1.2; margin: 6px 0 8px; }
h2 { font-size: 16px; }
header p, .note, .legend, .tiles span, th { color: #566575; }
header .eyebrow { color: #0d7a6e; font-size: 13px; font-weight: 600; letter-spacing: 0.06em; text-transform: uppercase; }
.tiles, main { display: grid; gap: 14px; margin-top: 14px; }
.tiles { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); margin-top: 22px; }
main { grid-template-columns: repeat(auto-fit, minmax(min(100%, 340px), 1fr)); }
.tiles div, section { background: #fff; border: 1px solid #dfe5ea; border-radius: 10px; padding: 16px 20px; break-inside: avoid; }
section:last-child:nth-child(odd) { grid-column: 1 / -1; }
.tiles b { display: block; font-size: 28px; line-height: 1.3; }
.tiles span, .note, .legend { font-size: 13px; }
.note { margin: 2px 0 12px; }
.warning { background: #fff6e5; border: 1px solid #f0d39b; border-radius: 10px; margin-top: 14px; padding: 12px 20px; }
.advice { background: #f4f6f8; border-radius: 6px; font-size: 14px; margin-top: 14px; padding: 10px 12px; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%; }
th, td { border-top: 1px solid #edf0f3; padding: 6px 0; }
th { font-weight: 400; text-align: left; white-space: nowrap; }
td, .head th { padding-left: 12px; text-align: right; }
.head > * { border: 0; font-size: 13px; }
.confusion { font-size: 12px; table-layout: fixed; }
.confusion th, .confusion td { border: 2px solid #fff; overflow: hidden; padding: 9px 0; text-align: center; text-overflow: ellipsis; white-space: nowrap; }
.confusion tr > :first-child { padding-right: 6px; text-align: right; width: 72px; }
.meters th { white-space: normal; }
.meters td, .meters .head th { white-space: nowrap; }
.meters .meter { width: 24%; }
.meter i { background: currentColor; border-radius: 3px; display: block; height: 10px; }
.chips { display: flex; flex-wrap: wrap; gap: 6px; list-style: none; padding: 0; }
.chips li { background: #edf0f3; border-radius: 5px; font-size: 13px; padding: 2px 8px; }
.name { display: block; min-width: 5.5em; white-space: normal; }
td .name { margin-left: auto; max-width: 5em; min-width: 0; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.gauge { display: block; height: 10px; min-width: 40px; }
.gauge i { background: currentColor; border-radius: 3px; display: block; height: 100%; min-width: 1px; }
table:has(.gauge) { font-size: 13px; }
table:has(.gauge) :is(td, .head th) { padding-left: 8px; white-space: nowrap; width: 1%; }
table:has(.gauge) td:has(.gauge) { width: 25%; }
table:has(.gauge) .head td { width: auto; }
.bar { background: #edf0f3; border-radius: 6px; display: flex; height: 34px; margin: 18px 0; overflow: hidden; }
.bar i, .key { background: currentColor; }
.key { border-radius: 3px; display: inline-block; height: 11px; margin-right: 8px; width: 11px; }
.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; justify-content: center; margin-top: 4px; }
.legend i { border-top: 3px solid; display: inline-block; margin: 0 6px 3px 0; width: 16px; }
.legend .reference, .legend .mark { border-top: 2px dashed; }
.legend .dots { border: 3px solid; border-radius: 50%; margin-bottom: 1px; width: 0; }
svg { display: block; width: 100%; }
text { fill: #566575; font-size: 11px; }
.grid { stroke: #e7ebef; }
.trace { fill: none; stroke: currentColor; stroke-linecap: round; stroke-linejoin: round; stroke-width: 2; }
.trace.faint { stroke-width: 1; }
.trace.reference { stroke-dasharray: 5 5; stroke-width: 1.5; }
.trace.dotted { stroke-width: 5; }
.faint { color: #bfd2ee; }
.training { color: #2f62b8; }
.validation, .dots { color: #0d7a6e; }
.trace.dots { opacity: 0.55; }
.reference, .network { color: #c2570c; }
.mark { color: #7b8896; stroke: currentColor; stroke-dasharray: 3 3; }
@media (max-width: 420px) { body { padding: 20px 8px; } .tiles div, section { padding: 12px; } }
@media print { html { background: #fff; font-size: 12px; } body { padding: 0; } }
`;
