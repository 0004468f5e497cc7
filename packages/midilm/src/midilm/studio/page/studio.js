import { byId, get, html, post, takeFiles, working } from "/shared/page.js";
import { colourOf, cover, drawPitches, drawRoll, drawRuler, moveHead } from "/page/roll.js";

const PIXELS_PER_BAR = 34;

// This tab's own history: for each step, its takes' ids, the one in use, and the song's title. It survives a reload.
let steps = JSON.parse(sessionStorage.getItem("steps") ?? "[]");
let undone = [];
let takes = [];

const current = () => takes[steps.at(-1).chosen];
const text = (id) => byId(id).value.trim() || null;
const number = (id) => (byId(id).value === "" ? null : Number(byId(id).value));
const clock = (seconds) => `${Math.floor(Math.round(seconds) / 60)}:${`${Math.round(seconds) % 60}`.padStart(2, "0")}`;
const stated = () => ({ prompt: byId("prompt").value, bars: number("bars"), chords: text("chords"), grid: text("grid"), density: text("density") });

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

// What the prompt says

function showUnderstood(controls) {
  const shown = (name, value) => (name === "tempo_range" ? value.join("–") : [value].flat().join(", "));
  const chips = Object.entries({ ...controls, ...(text("form") && { form: text("form") }) }).map(([name, value]) =>
    html("p", { class: "chip" }, html("span", {}, `${name.replace("_range", "")} `), shown(name, value)),
  );
  byId("understood").replaceChildren(...chips);
}

let typing;
byId("write").addEventListener("input", () => {
  clearTimeout(typing);
  const asked = (typing = setTimeout(async () => {
    // Half a word is no mistake yet. Write says what is wrong.
    const controls = await post("/api/understand", stated()).catch(() => ({}));
    if (asked === typing) showUnderstood(controls);
  }, 150));
});

// The song in use

function connect(player, song, roll, from = 0) {
  player.src = `/api/songs/${song.id}/audio?format=flac#t=${from}`;
  player.loop = Boolean(song.loop);
  player.onerror = () => working("", () => get(player.src));
  player.onplay = () => {
    for (const other of document.querySelectorAll("audio")) if (other !== player) other.pause();
    const follow = () => {
      const share = moveHead(roll, song, player.currentTime);
      if (player === byId("player")) reveal(share, share);
      if (!player.paused && roll.isConnected) requestAnimationFrame(follow);
    };
    follow();
  };
}

function reveal(firstShare, lastShare) {
  const { scrollLeft, scrollWidth, clientWidth } = byId("scroller");
  const isHidden = firstShare * scrollWidth > scrollLeft + clientWidth || lastShare * scrollWidth < scrollLeft;
  if (isHidden) byId("scroller").scrollLeft = firstShare * scrollWidth - 2 * PIXELS_PER_BAR;
}

function showChoice() {
  const song = current();
  const [first, last] = [number("from"), number("to")].map((bar) => Math.min(Math.max(Math.round(bar) || 1, 1), song.bars));
  cover(byId("sheet").querySelector(".chosen"), song, Math.min(first, last), Math.max(first, last));

  const chosen = byId("track").selectedIndex - 1;
  byId("sheet").querySelectorAll(".notes").forEach((path, track) => path.classList.toggle("muted", chosen >= 0 && track !== chosen));
  [...byId("tracks").children].forEach((button, track) => button.setAttribute("aria-pressed", track === chosen));
  byId("mapping").hidden = chosen < 0 || !steps.at(-1).isFile;
  if (chosen >= 0) byId("instrument").value = song.tracks[chosen].instrument;
}

function trackButton(song, track) {
  const { name, instrument } = song.tracks[track];
  const choose = () => {
    byId("track").selectedIndex = byId("track").selectedIndex === track + 1 ? 0 : track + 1;
    showChoice();
  };
  const aside = name.toLowerCase().includes(instrument) ? [] : [html("span", { class: "faint" }, instrument)];
  const button = html("button", { click: choose }, name, ...aside);
  button.style.setProperty("--colour", colourOf(song, track));
  return button;
}

function showSong() {
  const [song, { title }] = [current(), steps.at(-1)];
  byId("title").textContent = title;
  const length = `${song.bars} ${song.bars === 1 ? "bar" : "bars"}${song.loop ? ", looped" : ""}`;
  byId("summary").textContent = [song.key, song.meter, `${Math.round(song.tempo)} BPM`, length, clock(song.seconds)].join(" · ");

  const stem = title.replace(/\.(midi?|kar|smf)$/i, "").match(/[\p{L}\p{N}]+/gu)?.join("-").slice(0, 60) ?? "song";
  const mark = steps.at(-1).isEdited ? "-edited" : "";
  for (const [kind, ending] of Object.entries({ midi: ".mid", stems: "-stems.zip", audio: ".wav" })) {
    Object.assign(byId(`get-${kind}`), { href: `/api/songs/${song.id}/${kind}`, download: stem + mark + ending });
  }

  const track = byId("track").value;
  byId("track").replaceChildren(new Option("All tracks", ""), ...song.tracks.map(({ name }) => new Option(name, name)));
  byId("track").value = song.tracks.some(({ name }) => name === track) ? track : "";
  byId("tracks").replaceChildren(...song.tracks.map((_, index) => trackButton(song, index)));

  const roll = drawRoll(song, 1, song.bars, "chosen");
  byId("sheet").replaceChildren(drawRuler(song), roll);
  byId("pitches").replaceChildren(...drawPitches(song));
  byId("sheet").style.minWidth = `${song.bars * PIXELS_PER_BAR}px`;
  connect(byId("player"), song, roll);

  for (const id of ["from", "to"]) Object.assign(byId(id), { max: song.bars, value: Math.min(number(id), song.bars) });
  showChoice();
  [...byId("takes").children].forEach((card, index) => {
    const isChosen = index === steps.at(-1).chosen;
    card.setAttribute("aria-current", isChosen);
    Object.assign(card.querySelector("button"), { disabled: isChosen, textContent: isChosen ? "In use" : "Use" });
  });
  sessionStorage.setItem("steps", JSON.stringify(steps));
}

function takeCard(song, index) {
  const [first, last] = song.edited ?? [1, song.bars];
  const roll = drawRoll(song, Math.max(1, first - 1), Math.min(song.bars, last + 1), "new");
  if (song.edited && last - first + 1 < song.bars) cover(roll.querySelector(".new"), song, first, last);
  const written = song.written_tracks ?? song.tracks.map(({ name }) => name);
  roll.querySelectorAll(".notes").forEach((path, track) => path.classList.toggle("muted", !written.includes(song.tracks[track].name)));

  const use = () => {
    steps.at(-1).chosen = index;
    showSong();
  };
  roll.addEventListener("click", use);
  const player = html("audio", { controls: "", preload: "none" });
  connect(player, song, roll, song.bar_seconds[Math.max(0, first - 2)]);

  const about = song.edited ? (first === last ? `bar ${first}` : `bars ${first}–${last}`) : `${song.key} · ${Math.round(song.tempo)} BPM`;
  const name = html("p", { class: "grow" }, html("b", {}, `Take ${index + 1} `), html("span", { class: "faint" }, about));
  return html("article", { class: "card take" }, html("div", { class: "row heading" }, name, html("button", { click: use })), roll, player);
}

function show(songs, [first, last]) {
  takes = songs;
  byId("empty").hidden = true;
  byId("song").hidden = false;
  byId("shelf").hidden = songs.length < 2;
  byId("undo").disabled = steps.length < 2;
  byId("forward").disabled = !undone.length;
  byId("takes").replaceChildren(...songs.map(takeCard));

  [byId("from").value, byId("to").value] = [first, last];
  showSong();
  const shares = [number("from") - 1, number("to")].map((bar) => current().bar_steps[bar] / current().bar_steps.at(-1));
  reveal(...shares);
}

/** Start a step of history with these takes. */
function push(songs, facts, bars = [1, 4]) {
  undone = [];
  steps.push({ ...facts, ids: songs.map(({ id }) => id), chosen: 0 });
  show(songs, bars);
}

async function restore(history) {
  const songs = await Promise.all(history.at(-1).ids.map((id) => get(`/api/songs/${id}`)));
  steps = history;
  show(songs, [number("from") ?? 1, number("to") ?? 4]);
}

// What the user does

onSubmit("write", () =>
  working("Writing…", async () => {
    byId("prompt").value ||= byId("prompt").placeholder;
    const shape = { form: text("form"), loop: byId("loop").checked, takes: number("take-count") ?? 1 };
    const reply = await post("/api/generate", { ...stated(), ...shape });
    showUnderstood(reply.takes[0].controls);
    push(reply.takes, { title: reply.takes[0].prompt });
  }),
);

for (const button of byId("examples").children) {
  button.addEventListener("click", () => {
    byId("prompt").value = button.textContent;
    byId("write").requestSubmit();
  });
}

takeFiles(byId("open"), byId("file"), (file) =>
  working("Reading…", async () => push([await post("/api/songs", file)], { title: file.name, isFile: true })),
);

const chosenBars = () => [number("from"), number("to")].sort((a, b) => a - b);
const EDITS = {
  infill: () => ({ bars: chosenBars().join("-"), track: text("track") }),
  accompany: () => ({ add: byId("add").value, bars: byId("only-chosen").checked ? chosenBars().join("-") : null }),
  continue: () => ({ bars: number("more"), ending: byId("ending").checked }),
};
for (const [kind, particulars] of Object.entries(EDITS)) {
  onSubmit(kind, () => {
    const asked = { ...particulars(), prompt: byId("edit-prompt").value, chords: text("edit-chords"), takes: number("take-count") ?? 1 };
    working("Writing…", async () => {
      const reply = await post(`/api/songs/${current().id}/${kind}`, asked);
      push(reply.takes, { ...steps.at(-1), isEdited: true }, kind === "accompany" ? chosenBars() : reply.takes[0].edited);
    });
  });
}

byId("instrument").addEventListener("change", () => {
  const mapping = { [byId("track").value]: byId("instrument").value };
  working("", async () => push([await post(`/api/songs/${current().id}/map`, mapping)], steps.at(-1), chosenBars()));
});

const undo = () => working("", async () => steps.length > 1 && undone.push(steps.at(-1)) && restore(steps.slice(0, -1)));
byId("forward").addEventListener("click", () => working("", async () => undone.length && restore([...steps, undone.pop()])));
byId("undo").addEventListener("click", undo);
document.addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !event.target.matches("input")) undo();
});

for (const id of ["from", "to", "track"]) byId(id).addEventListener("input", showChoice);

byId("sheet").addEventListener("pointerdown", (pressed) => {
  const barAt = ({ clientX }) => {
    const [{ left, width }, lines] = [byId("sheet").getBoundingClientRect(), current().bar_steps];
    return Math.min(Math.max(lines.findLastIndex((step) => step <= (lines.at(-1) * (clientX - left)) / width) + 1, 1), current().bars);
  };
  const anchor = pressed.shiftKey ? number("from") : barAt(pressed);
  const stretch = (event) => {
    [byId("from").value, byId("to").value] = [anchor, barAt(event)].sort((a, b) => a - b);
    showChoice();
  };
  stretch(pressed);
  byId("sheet").setPointerCapture(pressed.pointerId);
  Object.assign(byId("sheet"), { onpointermove: stretch, onlostpointercapture: () => (byId("sheet").onpointermove = null) });
});

working("", async () => {
  const names = await get("/api/instruments");
  for (const id of ["instruments", "instrument"]) byId(id).append(...names.map((name) => new Option(name, name)));

  const saved = steps.splice(0);
  if (saved.length) await restore(saved).finally(() => sessionStorage.setItem("steps", JSON.stringify(steps)));
});
