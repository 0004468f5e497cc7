// Piano rolls. The horizontal unit is a step, and the vertical one a semitone.

import { html, svg } from "/shared/page.js";

const COLOURS = ["#3f74e0", "#ee7d2b", "#24a06b", "#cf4a9b", "#8f63d9", "#1ba5b8", "#c9a006", "#d9483f", "#7f9a2c", "#a9744f"];
const DRUM_COLOUR = "#74778a";
const FEWEST_ROWS = 30;

export const colourOf = (song, track) => (song.tracks[track].instrument === "drums" ? DRUM_COLOUR : COLOURS[track % COLOURS.length]);

/** Each note's row from the top, the number of rows, and the rows to label. Each drum has a row of its own under the pitches. */
function layOut(song, notes) {
  const isDrum = (track) => song.tracks[track].instrument === "drums";
  const pitchesOf = (drums) => [...new Set(notes.filter((note) => isDrum(note[3]) === drums).map((note) => note[2]))].sort((a, b) => b - a);
  const [pitches, drums] = [pitchesOf(false), pitchesOf(true)];

  const span = pitches.length ? pitches[0] - pitches.at(-1) + 1 : 0;
  const margin = Math.max(2, (FEWEST_ROWS - span - drums.length) / 2);
  const rowOf = ([, , pitch, track]) => (isDrum(track) ? span + 2 * margin + drums.indexOf(pitch) : margin + pitches[0] - pitch);
  const cs = Array.from({ length: 11 }, (_, octave) => [`C${octave - 1}`, margin + pitches[0] - 12 * octave]);
  const labels = [...cs.filter(([, row]) => row >= 1 && row < span + 2 * margin - 1), ...(drums.length ? [["drums", span + 2 * margin]] : [])];
  return [rowOf, span + 2 * margin + (drums.length && drums.length + 1), labels];
}

/** Lay a rectangle over bars `first` to `last`, which count from 1. */
export function cover(rectangle, song, first, last) {
  rectangle.setAttribute("x", song.bar_steps[first - 1]);
  rectangle.setAttribute("width", song.bar_steps[last] - song.bar_steps[first - 1]);
  return rectangle;
}

/** The roll of bars `first` to `last`, with a rectangle of class `shading` behind the notes. */
export function drawRoll(song, first, last, shading) {
  const [left, right] = [song.bar_steps[first - 1], song.bar_steps[last]];
  const notes = song.roll.filter(([start, duration]) => start < right && start + duration > left);
  const [rowOf, rows] = layOut(song, notes);

  const outlines = song.tracks.map(() => []);
  for (const note of notes) {
    const isHit = song.tracks[note[3]].instrument === "drums";
    const width = isHit ? 4.5 : Math.max(note[1] - 1.2, 0.75 * note[1]);
    outlines[note[3]].push(`M${note[0]} ${rowOf(note)}h${width}v.9h${-width}z`);
  }
  return svg(
    "svg",
    { class: "roll", role: "img", "aria-label": "Piano roll", viewBox: `${left} 0 ${right - left} ${rows}`, preserveAspectRatio: "none" },
    svg("path", { class: "lines", d: song.bar_steps.slice(first, last).map((step) => `M${step} 0V${rows}`).join("") }),
    svg("rect", { class: shading, y: -1, height: rows + 2 }),
    ...outlines.map((outline, track) => svg("path", { class: "notes", fill: colourOf(song, track), d: outline.join("") })),
    svg("line", { class: "head", x1: -99, x2: -99, y2: rows }),
  );
}

export function drawPitches(song) {
  const [, rows, labels] = layOut(song, song.roll);
  return labels.map(([name, row]) => {
    const label = html("span", {}, name);
    label.style.top = `${(100 * (row + 0.5)) / rows}%`;
    return label;
  });
}

export function drawRuler(song) {
  const labels = song.bar_steps.slice(0, -1).map((step, index) => {
    const markers = song.markers.filter(([, bar]) => bar === index + 1).map(([name]) => html("b", {}, name));
    const label = html("span", {}, `${index + 1}`, ...markers.slice(0, 1));
    Object.assign(label.style, { left: `${(100 * step) / song.bar_steps.at(-1)}%`, zIndex: markers.length });
    return label;
  });
  return html("div", { class: "ruler" }, ...labels);
}

/** Move a roll's play head to a time, and return how far through the song that is. */
export function moveHead(roll, song, seconds) {
  const { bar_seconds: times, bar_steps: steps } = song;
  const bar = Math.min(times.findLastIndex((time) => time <= seconds), times.length - 2);
  const step = steps[bar] + ((steps[bar + 1] - steps[bar]) * (seconds - times[bar])) / (times[bar + 1] - times[bar]);
  for (const end of ["x1", "x2"]) roll.querySelector(".head").setAttribute(end, step);
  return step / steps.at(-1);
}
