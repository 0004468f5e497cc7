// One clip at a time. A rating shows as chosen only once the server has stored it.
import { byId, get, html, post, working } from "/shared/page.js";

const QUESTIONS = {
  musicality: "Musicality: how good does it sound as music?",
  coherence: "Coherence: how well does it hang together?",
  relevance: "Relevance: how well does it match the description?",
};
const GRADES = ["1 bad", "2 poor", "3 fair", "4 good", "5 excellent"];

let listener, clips, index;

const isRated = (clip) => Object.values(clip.scores).every(Boolean);

function rate(number, criterion, score) {
  working("", async () => {
    await post("/api/ratings", { listener, clip: number, criterion, score });
    clips[number].scores[criterion] = score;
    if (number === index) refresh();
  });
}

function refresh() {
  const clip = clips[index];
  const isHeard = clip.heard || Object.values(clip.scores).some(Boolean);
  for (const scale of byId("scales").children) {
    scale.disabled = !isHeard;
    scale.querySelectorAll("button").forEach((button, grade) => {
      button.setAttribute("aria-pressed", clip.scores[scale.name] === grade + 1);
    });
  }
  byId("back").disabled = index === 0;
  byId("next").disabled = !isRated(clip);
  byId("hint").textContent = isHeard ? "" : "Play the clip to rate it.";
}

function show(number) {
  index = number;
  byId("player").pause();
  byId("start").hidden = true;
  byId("trial").hidden = index === clips.length;
  byId("done").hidden = index < clips.length;
  if (index === clips.length) return;

  byId("progress").textContent = `Clip ${index + 1} of ${clips.length}`;
  byId("caption").textContent = clips[index].caption;
  byId("player").src = `/api/sound?${new URLSearchParams({ listener, clip: index })}`;
  refresh();
}

for (const [name, question] of Object.entries(QUESTIONS)) {
  const buttons = GRADES.map((grade, place) => html("button", { click: () => rate(index, name, place + 1) }, grade));
  byId("scales").append(html("fieldset", { name }, html("legend", {}, question), ...buttons));
}

byId("start").addEventListener("submit", (event) => {
  event.preventDefault();
  working("Loading…", async () => {
    listener = byId("listener").value;
    clips = await get(`/api/clips?${new URLSearchParams({ listener })}`);
    const unrated = clips.findIndex((clip) => !isRated(clip));
    show(unrated < 0 ? clips.length : unrated);
  });
});

byId("player").addEventListener("playing", () => {
  clips[index].heard = true;
  refresh();
});
byId("player").addEventListener("error", () => working("", () => Promise.reject(new Error("This clip cannot be played."))));
byId("back").addEventListener("click", () => show(index - 1));
byId("next").addEventListener("click", () => show(index + 1));
byId("again").addEventListener("click", () => location.reload());
