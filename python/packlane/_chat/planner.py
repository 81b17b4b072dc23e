"""From a conversation and its options to a prompt, and to the form that the reply will have."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import PacklaneError
from .._system.progress import note
from .._text.conversation import Prompt, chat_prompt
from .._text.tokenizer import Tokenizer
from . import grammars, schemas
from .history import agrees_with, fit_to_template, with_parsed_calls
from .masks import Constraints, Rule
from .matchers import OptionError, Vocabulary, blaming, gbnf_answer
from .parser import Layout, Phase
from .patterns import ANYTHING, SPACE, expression, spelled
from .syntaxes import ThoughtSyntax, all_text, call_syntax, thought_syntax
from .tools import Choice, Tool, parse_choice, parse_tools

EFFORT_BUDGETS = {"minimal": 256, "low": 1024, "medium": 8192}
"""The tokens of thought that an effort stands for, if the template does not know efforts itself."""

# Templates have different names for the same setting.
_SWITCHES = ("enable_thinking", "thinking")
_EFFORTS = ("reasoning_effort", "reasoning_strength")


@dataclass(frozen=True, kw_only=True)
class ChatOptions:
    """`Model.chat` describes them."""

    tools: Sequence[Any] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    json_schema: Mapping[str, Any] | None = None
    grammar: str | None = None
    reasoning: bool | None = None
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    template_variables: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Form:
    """How a reply is read, and what it is held to. The default is plain text."""

    layout: Layout | None = None
    constraints: Constraints | None = None
    markers: Mapping[int, str] = field(default_factory=dict)
    """The control tokens that the reply's text spells, so that they can be parsed."""


class Planner:
    """One for each model. Several threads may use it at once."""

    def __init__(
        self, tokenizer: Tokenizer, vocabulary_size: int, *, finds_stable_part: bool = False
    ) -> None:
        settings = tokenizer.settings
        self._tokenizer = tokenizer
        self._size = vocabulary_size
        self._finds_stable_part = finds_stable_part
        self._template = settings.chat_template or ""
        self._tool_template = settings.tool_template or self._template
        self.thoughts = thought_syntax(self._template)
        self.calls = call_syntax(self._tool_template)

    def plan_text(self, options: ChatOptions) -> Form:
        """For a text that is continued without the template."""
        if not (answer := self._answer_rule(options, "")):
            return Form()
        constraints = Constraints(self._vocabulary, answer, is_bound=True)
        return Form(None, constraints, self._vocabulary.markers)

    def prompt(self, messages: Sequence[Any], options: ChatOptions, limit: int | None = None) -> Prompt:
        variables = {**self._reasoning_variables(options), **options.template_variables}
        offered, choice = self._tools_and_choice(options)
        if choice.tools:
            variables["tools"] = [tool.for_template() for tool in offered]
        template = self._tool_template if variables.get("tools") else self._template
        return chat_prompt(
            self._tokenizer,
            with_parsed_calls(messages),
            variables,
            limit,
            finds_stable_part=self._finds_stable_part,
            markers=self._text_markers,
            fit=functools.partial(fit_to_template, template, self.calls and call_syntax(template)),
        )

    def form(self, prompt: Prompt, options: ChatOptions) -> Form:
        _, choice = self._tools_and_choice(options)
        thoughts = self.thoughts
        phase, may_think = (
            _first_phase(thoughts, prompt)
            if thoughts
            else ("start" if prompt.opens_turn else "answer", False)
        )
        renewal = f"(?:{expression(thoughts.renewal)})?" if thoughts and thoughts.renewal else ""
        opening = ""
        if thoughts and phase != "answer" and (may_think or thoughts.answer_opening):
            opening = renewal + (expression(thoughts.answer_opening) or SPACE)
        answer = None if choice.is_required else self._answer_rule(options, opening)
        is_bound = choice.is_required or answer is not None
        calls = self.calls if choice.tools else None
        layout = Layout(thoughts, calls, choice.tools, phase, answer is not None and bool(opening or calls))
        budget = self._budget(options) if may_think else None
        if not (is_bound or calls or budget is not None):
            return Form(layout, None, self._thought_markers) if thoughts else Form()

        constraints = Constraints(self._vocabulary, answer, is_bound=is_bound, budget=budget)
        if calls:
            is_single = choice.is_single or not options.parallel_tool_calls
            constraints = replace(constraints, calls=self._calls_rule(choice, renewal, is_single))
        if thoughts and budget is not None:
            ending = spelled(thoughts.closing, thoughts.renewal, "" if calls else thoughts.answer_opening)
            constraints = replace(constraints, thought_ending=self._vocabulary.encode(ending))
        if thoughts and is_bound and may_think and budget != 0:
            matcher = self._vocabulary.matcher(f"start: /{expression(thoughts.opening)}{ANYTHING}/")
            constraints = replace(constraints, thought=Rule("reasoning", matcher))
        return Form(layout if opening or calls or may_think else None, constraints, self._vocabulary.markers)

    def _tools_and_choice(self, options: ChatOptions) -> tuple[list[Tool], Choice]:
        with blaming("tools"):
            tools = parse_tools(options.tools)
        with blaming("tool_choice"):
            choice = parse_choice(options.tool_choice, tools)
        can_call = bool(choice.tools and self.calls and agrees_with(self._tool_template, self.calls))
        if choice.is_required and not can_call:
            raise OptionError(
                "tool_choice",
                "a call is required, but this model's chat template has no tool calls that Packlane knows",
            )
        return tools, choice if can_call else Choice()

    def _reasoning_variables(self, options: ChatOptions) -> dict[str, Any]:
        effort, budget = options.reasoning_effort, self._budget(options)
        variables: dict[str, Any] = {}
        if budget == 0:
            variables = dict.fromkeys(_SWITCHES, False) | {"thinking_budget": 0}
        elif options.reasoning or effort:
            variables = dict.fromkeys(_SWITCHES, True)
        return variables | (dict.fromkeys(_EFFORTS, effort) if effort not in (None, "none") else {})

    def _budget(self, options: ChatOptions) -> int | None:
        if options.reasoning is False or options.reasoning_effort == "none":
            return 0
        if options.reasoning_budget is not None and options.reasoning_budget >= 0:
            return options.reasoning_budget
        knows_efforts = any(name in self._template for name in _EFFORTS)
        return None if knows_efforts else EFFORT_BUDGETS.get(options.reasoning_effort or "")

    def _answer_rule(self, options: ChatOptions, opening: str) -> Rule | None:
        if options.json_schema is not None and options.grammar:
            raise OptionError("grammar", "give a grammar or a JSON schema, not both")
        option = "grammar" if options.grammar else "json_schema"
        with blaming(option):
            if options.grammar:
                body = gbnf_answer(options.grammar)
            elif options.json_schema is not None:
                body = grammars.json_answer(options.json_schema)
            else:
                return None
            before = "" if not opening else r"/[ \t\r\n]{1,16}/?" if opening == SPACE else f"/{opening}/"
            return Rule(option, self._vocabulary.matcher(f"start: {before} answer\nanswer: {body}"))

    def _calls_rule(self, choice: Choice, prefix: str, is_single: bool) -> Rule:
        assert self.calls
        grammar_of = functools.partial(grammars.calls_grammar, self.calls, prefix=prefix, is_single=is_single)
        try:
            with blaming("tools"):
                return Rule("tools", self._vocabulary.matcher(grammar_of(choice.tools)))
        except PacklaneError:
            # A front end's user cannot mend the schemas of its tools, and only a strict one is a promise.
            if all(tool.is_strict for tool in choice.tools):
                raise
        loose = [
            tool if tool.is_strict else replace(tool, parameters=schemas.loosened(tool.parameters))
            for tool in choice.tools
        ]
        with blaming("tools"):
            rule = Rule("tools", self._vocabulary.matcher(grammar_of(loose)))
        note("note: a tool's schema makes no grammar, so only the arguments' names and types are held")
        return rule

    def _controls_of(self, text: str) -> dict[int, str]:
        tokens = self._tokenizer.controls_in(text)
        return {token: self._tokenizer.controls[token].content for token in tokens if token < self._size}

    @functools.cached_property
    def _thought_markers(self) -> dict[int, str]:
        return self._controls_of(all_text(self.thoughts))

    @functools.cached_property
    def _syntax_text(self) -> str:
        return f"{all_text(self.thoughts)}\n{all_text(self.calls)}"

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._tokenizer, self._size, self._controls_of(self._syntax_text))

    @functools.cached_property
    def _text_markers(self) -> list[str]:
        """The markers of the template and its syntaxes that are tokens, but not control tokens."""
        source = f"{self._template}\n{self._tool_template}\n{self._syntax_text}"
        marks = (one for one in self._tokenizer.user_defined if re.fullmatch(r"[<\[].+[>\]]", one))
        return [mark for mark in marks if mark in source]


def _first_phase(syntax: ThoughtSyntax, prompt: Prompt) -> tuple[Phase, bool]:
    """Where the prompt leaves the reply, and whether that may still think."""
    opening, closing = (spelled(part).strip() for part in (syntax.opening, syntax.closing))
    ending = prompt.ending.rstrip()
    if not prompt.opens_turn:
        is_open = ending.rfind(opening) > ending.rfind(closing)
        return ("thought" if is_open else "answer"), is_open
    if ending.endswith(opening):
        return "thought", True
    if syntax.answer_opening and ending.endswith(spelled(syntax.answer_opening).strip()):
        return "answer", False
    return "start", not ending.endswith(closing)
