"""The app: its keys, and the settings that they change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

from msgspec.structs import replace
from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer, Input, Static

from streamcheck.errors import StreamcheckError
from streamcheck.model.schedule import UNCHANGED
from streamcheck.model.wording import visible
from streamcheck.steps.editing import merge_with_next, split_first_token
from streamcheck.tui import typed_values
from streamcheck.tui.background import (
    Background,
    Busy,
    InternalError,
    Notice,
    OutlineReady,
    SearchDone,
    Settings,
    TracesReady,
    TrafficReady,
)
from streamcheck.tui.dialogs import Help, Question
from streamcheck.tui.folders import FileGrew, FilesAdded, FolderWatcher
from streamcheck.tui.main_view import MainView
from streamcheck.tui.recordings import RecordingList
from streamcheck.tui.reloading import describe_reload
from streamcheck.tui.request import RequestScreen
from streamcheck.tui.title import Title
from streamcheck.tui.traffic import Traffic


def _key(key: str, action: str, description: str, label: str = "") -> Binding:
    """A priority binding runs before the next key is read, so typing ahead reaches its dialog."""
    return Binding(key, action, label, show=bool(label), tooltip=description, priority=True)


KEYS = [
    _key("n", "view('finding', 1)", "Next finding", "next"),
    _key("N", "view('finding', -1)", "Previous finding"),
    _key("c", "view('cause')", "Go to the finding's cause", "cause"),
    _key("slash", "search", "Search for text or a token ID"),
    _key("colon", "go_to", "Go to a chunk"),
    _key("space", "view('play')", "Play at the recorded pace, or pause"),
    _key("1", "view('pane', 1)", "The chunk's details (press again to scroll)"),
    _key("2", "view('pane', 2)", "The reply so far", "reply"),
    _key("3", "view('pane', 3)", "The findings", "findings"),
    _key("h", "request", "The request: its messages, tools and settings"),
    _key("v", "view('sender')", "Show the reply from the next parser or the server"),
    _key("t", "view('lines')", "Show the source lines that ran, or the state"),
    _key("p", "parsers", "Add or switch parsers", "parsers"),
    _key("r", "reload", "Reload the parsers' source"),
    _key("i", "interval", "What if: another stream interval"),
    _key("s", "stop", "What if: another stop string, or none", "stop"),
    _key("m", "edit('merge')", "What if: merge this step with the next"),
    _key("x", "edit('split')", "What if: split its first token off"),
    _key("u", "undo", "Undo the what-if"),
    _key("w", "save", "Save the steps as a recording"),
    _key("f", "file(1)", "Next file"),
    _key("F", "file(-1)", "Previous file"),
    _key("l", "list", "List the files with their verdicts, and filter them"),
    _key("b", "faulty(1)", "Next file with an error or a warning"),
    _key("B", "faulty(-1)", "Previous file with one"),
    _key("right_square_bracket", "turn(1)", "Next turn of the conversation"),
    _key("left_square_bracket", "turn(-1)", "Previous turn"),
    _key("e", "open", "Go to a file, by a part of its name"),
    _key("o", "choice", "Next choice"),
    _key("question_mark", "help", "Help", "help"),
    _key("q", "quit", "Quit", "quit"),
]

_NEED_NO_STREAM = ("quit", "help", "file", "open", "choice", "list", "faulty", "turn")


class Debugger(App[str | None]):
    """The app. `run` returns an error message if there was no stream to show, and else None."""

    CSS_PATH = "app.tcss"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [*KEYS, Binding("ctrl+c", "quit", show=False)]

    def __init__(
        self,
        background: Background,
        files: Sequence[str],
        settings: Settings,
        folders: Sequence[str] = (),
    ) -> None:
        """With `folders`, it opens the last of `files`, and watches them for more."""
        super().__init__()
        self.background, self.files, self.settings = background, list(files), settings
        self._view, self._title = MainView(background), Title()
        self._traffic, self._traffic_line = Traffic(waiting_count=len(files)), Static(id="traffic")
        self._list = RecordingList()
        self._is_indexing = False
        self._step_to_faulty = 0
        """`b` or `B` was pressed before a faulty file was found, and no other key since."""
        self._displayed_settings = replace(settings, specs=())
        self._command_line_what_if = settings.what_if
        """Each file opens under this what-if."""
        self._last_search = ""
        self._reloading = False
        self._folders = folders
        self._folder_watcher = FolderWatcher(folders, files, self.post_message)
        self._follows_new_files = True
        """The user has done nothing since the last file was shown, so a new one takes its place."""
        self.on_ready_to_watch: Callable[[], None] = lambda: None
        self.internal_error: Exception | None = None
        """What a background thread raised, if that is why the app has ended."""

    def compose(self) -> ComposeResult:
        yield from (self._title, self._traffic_line, self._view)
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self.background.post = self.post_message
        self._view.table.lines.focus()
        if self.files:
            self._open(self.files[-1 if self._folders else 0])
        elif self._folders:
            self._title.busy(f"waiting for a recording in {', '.join(self._folders)}")
        self.install_screen(self._list, "recordings")
        self._index(self.files)
        self._folder_watcher.start()
        self.on_ready_to_watch()

    def on_unmount(self) -> None:
        self._folder_watcher.stop()

    async def on_event(self, event: events.Event) -> None:
        user_input = (events.Key, events.MouseDown, events.MouseScrollDown, events.MouseScrollUp)
        if isinstance(event, user_input) and not event.is_forwarded and self._view.outline:
            self._follows_new_files, self._step_to_faulty = False, 0
        await super().on_event(event)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Most keys are disabled until a stream is shown, and all are while a dialog is open."""
        if not any(key.action.partition("(")[0] == action for key in KEYS):
            return True
        ready = action in _NEED_NO_STREAM or self._view.outline is not None
        return ready and len(self.screen_stack) == 1

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key in KEYS:
            shown = f"Key: {self.get_key_display(key)}"
            yield SystemCommand(key.tooltip, shown, partial(self.run_action, key.action))
        yield from (c for c in super().get_system_commands(screen) if c.title == "Theme")

    # Messages from the background threads

    def on_outline_ready(self, message: OutlineReady) -> None:
        self._show_reload_verdict(message)
        self._displayed_settings = message.settings
        self._view.show(message.outline)
        self.refresh_bindings()
        self._title.show(message.outline, self.files)
        self._show_traffic()
        for replay in message.outline.analysis.replays:
            if replay.not_replayed and message.outline.is_complete:
                self._show_notice(
                    f"{replay.parser_name} was not replayed: {replay.not_replayed}", failed=True
                )
        self.call_after_refresh(self.background.drawn)

    def on_traces_ready(self, message: TracesReady) -> None:
        self._view.traced(message)

    def on_traffic_ready(self, message: TrafficReady) -> None:
        file = self.settings.file
        before, after = self._traffic.verdicts.get(file), message.traffic.verdicts.get(file)
        self._traffic = message.traffic
        self._show_traffic()
        shown, revised = (v if v and v.is_revised else None for v in (before, after))
        if shown != revised:  # Another turn has shed new light on this one.
            self.background.show(self.settings)
        if self._step_to_faulty:
            self.action_faulty(self._step_to_faulty)

    def on_busy(self, message: Busy) -> None:
        self._title.busy(message.activity)

    def on_search_done(self, message: SearchDone) -> None:
        if message.row is None:
            self._show_notice(f"{message.query!r} is not in this stream")
        elif message.outline is self._view.outline:
            self._view.table.lines.go(message.row)

    def on_notice(self, message: Notice) -> None:
        if message.failed and not (self._view.outline or self.files[1:] or self._folders):
            self.exit(message.text)
            return
        self._show_notice(message.text, failed=message.failed)
        if message.settings == self.settings:
            # The file is kept so that `f` goes past it, and the parsers so that `r` tries again.
            specs = self.settings.specs if self._reloading else self._displayed_settings.specs
            self.settings = replace(
                self.settings, specs=specs, what_if=self._displayed_settings.what_if
            )

    def on_files_added(self, message: FilesAdded) -> None:
        self.files += message.files
        self._index(message.files)
        if self._follows_new_files:
            self._open(self.files[-1])
        elif self._view.outline:
            self._title.show(self._view.outline, self.files)

    def on_file_grew(self, message: FileGrew) -> None:
        if message.file not in self.files:
            self.files.append(message.file)
            self.settings = replace(self.settings, file=message.file, what_if=UNCHANGED)
        if message.file == self.settings.file:
            self.background.show(self.settings, reread=True)
        if message.file not in self.background.growing:
            self._index([message.file])

    def on_internal_error(self, message: InternalError) -> None:
        self.internal_error = message.error
        self.exit()

    # The keys

    def action_view(self, action: str, *arguments: int) -> None:
        getattr(self._view, f"action_{action}")(*arguments)

    def action_help(self) -> None:
        self.push_screen(Help([(self.get_key_display(key), key.tooltip) for key in KEYS]))

    async def action_search(self) -> None:
        def search(typed: str) -> None:
            self._last_search = typed
            if typed and self._view.outline:
                self.background.search(
                    self._view.outline, typed_values.read_text(typed), self._view.row
                )

        await self._ask(Question("Search for text or a token ID", self._last_search), search)

    async def action_go_to(self) -> None:
        await self._ask(
            Question("Go to chunk"), lambda n: self._view.go_to_chunk(typed_values.read_number(n))
        )

    async def action_parsers(self) -> None:
        text = "Parsers, with spaces between: qwen3, vllm@VENV:qwen3+hermes, my.py:MyParser"
        question = Question(text, typed_values.write_specs(self.settings.specs), replacing=False)
        await self._ask(
            question,
            lambda typed: self._change(
                specs=typed_values.read_specs(typed, self.background.session.families)
            ),
        )

    def action_reload(self) -> None:
        self.background.forget_parsers()
        self._change()
        self._reloading = True

    async def action_interval(self) -> None:
        question = Question(
            "Stream interval (empty: as recorded)", str(self.settings.what_if.interval or "")
        )
        await self._ask(
            question,
            lambda n: self._what_if(
                interval=typed_values.read_number(n) if n else None, edits=(), sizes=None
            ),
        )

    async def action_stop(self) -> None:
        stops = self._view.outline.analysis.request.stop_strings if self._view.outline else []
        now = typed_values.write_text(max(stops, key=len, default=""))
        question = Question("Stop string (empty: none; \\n is a newline)", now)
        await self._ask(
            question, lambda typed: self._what_if(stop=(typed_values.read_text(typed),))
        )

    def action_edit(self, how: str) -> None:
        if (
            (outline := self._view.outline)
            and outline.rows
            and self._displayed_settings == self.settings
        ):
            with self._notifying_errors():
                edit = merge_with_next if how == "merge" else split_first_token
                steps = outline.analysis.ids_by_chunk(outline.choice)
                chunk = outline.chunk_of(self._view.row)
                self._change(what_if=edit(self.settings.what_if, steps, chunk, outline.choice))

    def action_undo(self) -> None:
        self._change(what_if=UNCHANGED)

    async def action_save(self) -> None:
        if outline := self._view.outline:
            await self._ask(
                Question("Save the steps in", "what-if.jsonl"),
                partial(self.background.save, outline),
            )

    def action_file(self, step: int) -> None:
        if self.files:
            self._open(self.files[(self.files.index(self.settings.file) + step) % len(self.files)])

    async def action_open(self) -> None:
        def go(typed: str) -> None:
            if not (matching := [file for file in self.files if typed.strip() in file]):
                raise StreamcheckError(f"no file has {typed!r} in its name")
            self._open(matching[-1])

        await self._ask(Question("Go to the last file with this in its name (empty: the last)"), go)

    async def action_list(self) -> None:
        self._index([], is_wanted=True)
        await self.push_screen(self._list, lambda file: self._open(file) if file else None)
        self._list.show(self.files, self._traffic, self.settings.file)

    def action_faulty(self, step: int) -> None:
        self._index([], is_wanted=True)
        if self._traffic.waiting_count and not any(map(self._traffic.is_faulty, self.files)):
            if not self._step_to_faulty:
                self._show_notice("Looking for a faulty recording. Another key cancels that.")
            self._step_to_faulty = step
            return
        self._step_to_faulty = 0
        with self._notifying_errors():
            self._open(self._traffic.next_faulty(self.files, self.settings.file, step))

    def action_turn(self, step: int) -> None:
        with self._notifying_errors():
            self._open(self._traffic.next_turn(self.settings.file, step))

    async def action_request(self) -> None:
        loaded = self._view.outline.analysis.loaded if self._view.outline else None
        if loaded and loaded.request.items("messages"):
            await self.push_screen(RequestScreen(loaded.source, loaded.request))
        else:
            self._show_notice("The request's messages are not known: pass it with --request FILE.")

    def action_choice(self) -> None:
        if self.files:
            self._change(choice=self.settings.choice + 1)

    def _open(self, file: str) -> None:
        self._follows_new_files = file == self.files[-1]
        self._change(file=file, choice=0, what_if=self._command_line_what_if)

    def _index(self, files: Sequence[str], *, is_wanted: bool = False) -> None:
        """A single file is not checked a second time, unless the user asks for the list."""
        if self._is_indexing:
            self.background.index(files)
        elif is_wanted or len(self.files) > 1:
            self._is_indexing = True
            self.background.index(self.files)

    def _show_reload_verdict(self, message: OutlineReady) -> None:
        before, after = self._view.outline, message.outline
        is_same_input = message.settings == self._displayed_settings
        if self._reloading and before and is_same_input and after.is_complete:
            self._reloading, replays = False, after.analysis.replays
            if replays and not any(replay.not_replayed for replay in replays):
                verdict, has_errors = describe_reload(before.analysis, after.analysis)
                self._show_notice(verdict, failed=has_errors)

    def _show_traffic(self) -> None:
        self._traffic_line.display = len(self.files) > 1
        self._traffic_line.update(self._traffic.line_for(self.settings.file), layout=False)
        if self._list.is_current:
            self._list.show(self.files, self._traffic)

    async def _ask(self, question: Question, then: Callable[[str], None]) -> None:
        def answered(typed: str | None) -> None:
            if typed is not None:
                with self._notifying_errors():
                    then(typed)

        await self.push_screen(question, answered)
        question.set_focus(question.query_one(Input))

    def _change(self, **changes: Any) -> None:
        self.settings, self._reloading = replace(self.settings, **changes), False
        self.background.show(self.settings)

    def _what_if(self, **changes: Any) -> None:
        self._change(what_if=replace(self.settings.what_if, **changes))

    @contextmanager
    def _notifying_errors(self) -> Iterator[None]:
        try:
            yield
        except StreamcheckError as error:
            self._show_notice(str(error), failed=True)

    def _show_notice(self, text: str, *, failed: bool = False) -> None:
        self.notify(visible(text), severity="error" if failed else "information", markup=False)
