"""How each family of models writes its thoughts and its tool calls. A new family is one entry here.

The spellings are those of the families' own chat templates. The first entry whose signs are all in a
template's source is that template's.
"""

from dataclasses import astuple, dataclass, replace
from typing import Any

from .patterns import Pattern


@dataclass(frozen=True)
class ThoughtSyntax:
    signs: tuple[str, ...]
    opening: Pattern
    closing: Pattern
    renewal: Pattern = ""
    """Starts the reply's next message, in a syntax that gives thoughts and answer a message each."""
    answer_opening: Pattern = ""
    answer_closing: Pattern = ""


@dataclass(frozen=True)
class Json:
    """`{"city": "Oslo", "days": 2}`"""


@dataclass(frozen=True)
class Keywords:
    """`(city='Oslo', days=2)`, as in Python."""


@dataclass(frozen=True)
class BareKeys:
    """`{city:QOsloQ,days:2}`, where Q is the quote and strings have no escapes."""

    quote: str


@dataclass(frozen=True)
class Tags:
    """A value stands between a key and a closing. A string has no quotes or escapes; the rest is JSON."""

    key: Pattern
    closing: str
    padding: str = ""
    """Stands on both sides of a value, and is no part of it."""
    json_key: Pattern = ""
    """Takes the place of `key` before a value that is not a string."""


@dataclass(frozen=True)
class CallSyntax:
    """Calls are `opening head arguments tail`, any more `separator head arguments tail`, and `closing`."""

    family: str
    signs: tuple[str, ...]
    opening: Pattern
    head: Pattern
    arguments: Json | Keywords | BareKeys | Tags
    tail: Pattern = ""
    separator: Pattern | None = None
    """None if a reply holds only one call."""
    closing: Pattern = ""
    starts_message: bool = False
    """Whether calls can only start a message, and cannot follow text."""
    history_id: str = ""
    """What the template needs the ids of earlier calls to look like."""


THOUGHT_SYNTAXES = (
    ThoughtSyntax(
        ("<atem:", "to=self"),
        opening=" to=self<|message|>",
        closing="<|eom|>",
        renewal="<|start|>assistant",
        answer_opening=(" to=user<|message|>", "<|message|>"),
        answer_closing="<|eom|>",
    ),
    ThoughtSyntax(
        ("<|channel|>analysis<|message|>",),
        opening="<|channel|>analysis<|message|>",
        closing="<|end|>",
        renewal="<|start|>assistant",
        answer_opening=(
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|>{id}<|message|>",
            "<|channel|>commentary<|message|>",
        ),
        answer_closing="<|end|>",
    ),
    ThoughtSyntax(("<|channel>thought",), "<|channel>thought\n", "\n<channel|>"),
    ThoughtSyntax(
        ("<|START_THINKING|>",),
        opening="<|START_THINKING|>",
        closing="<|END_THINKING|>",
        answer_opening=("<|START_RESPONSE|>", "<|START_TEXT|>"),
        answer_closing=("<|END_RESPONSE|>", "<|END_TEXT|>"),
    ),
    ThoughtSyntax(("<seed:think>",), "<seed:think>", "</seed:think>"),
    ThoughtSyntax(("[THINK]",), "[THINK]", "[/THINK]"),
    ThoughtSyntax(("</think>",), "<think>\n", "\n</think>\n\n"),
    ThoughtSyntax(("<think>",), "<think>\n", "\n</think>\n\n"),
)

_NAMED = '{"name": "{name}", "arguments": '

HERMES = CallSyntax(
    "Hermes",
    ("<tool_call>",),
    opening="<tool_call>\n",
    head=_NAMED,
    arguments=Json(),
    tail="}\n",
    separator="</tool_call>\n<tool_call>\n",
    closing="</tool_call>",
)


def _list_of_calls(family: str, opening: str, closing: str = "", **changes: Any) -> CallSyntax:
    """The calls are a JSON array of objects."""
    usual = CallSyntax(family, (opening,), opening, _NAMED, Json(), "}", ", ", f"]{closing}")
    return replace(usual, opening=f"{opening} [", **changes)


def _functions(family: str, tag: str, padding: str) -> CallSyntax:
    return CallSyntax(
        family,
        (f"<{tag}>", "<function=", "<parameter="),
        opening=f"<{tag}>\n",
        head="<function={name}>\n",
        arguments=Tags("<parameter={name}>", "</parameter>", padding),
        tail="</function>\n",
        separator=f"</{tag}>\n<{tag}>\n",
        closing=f"</{tag}>",
    )


# DeepSeek's markers have full-width bars.
_BAR = "\uff5c"
_DSML = f"{_BAR}DSML{_BAR}"


def _deepseek_marker(words: str) -> str:
    return "<" + _BAR + words.replace(" ", "\u2581") + _BAR + ">"


def _deepseek(family: str, sign: str, head: str, fence: str) -> CallSyntax:
    return CallSyntax(
        family,
        (_deepseek_marker("tool calls begin"), sign),
        opening=_deepseek_marker("tool calls begin"),
        head=_deepseek_marker("tool call begin") + head.replace("|", _deepseek_marker("tool sep")),
        arguments=Json(),
        tail=fence + _deepseek_marker("tool call end"),
        separator="",
        closing=_deepseek_marker("tool calls end"),
    )


def _dsml(family: str, tag: str) -> CallSyntax:
    key = f'<{_DSML}parameter name="{{name}}" string='
    return CallSyntax(
        family,
        (_DSML, tag),
        opening=f"<{_DSML}{tag}>\n",
        head=f'<{_DSML}invoke name="{{name}}">\n',
        arguments=Tags(f'{key}"true">', f"</{_DSML}parameter>", json_key=f'{key}"false">'),
        tail=f"</{_DSML}invoke>\n",
        separator="",
        closing=f"</{_DSML}{tag}>",
    )


def _mistral(family: str, sign: str, head: str) -> CallSyntax:
    marker = "[TOOL_CALLS]"
    return CallSyntax(family, (marker, sign), marker, head, Json(), "", marker, history_id="call{index:05}")


CALL_SYNTAXES = (
    CallSyntax(
        "Muse",
        ("<atem:invoke",),
        opening=" to={name}<|message|>",
        head='<atem:function_calls>\n<atem:invoke name="{name}">\n',
        arguments=Tags('<atem:parameter name="{name}">', "</atem:parameter>"),
        tail="</atem:invoke>\n</atem:function_calls>",
        separator="<|eom|><|start|>assistant to={name}<|message|>",
        starts_message=True,
    ),
    CallSyntax(
        "Harmony",
        ("<|channel|>commentary", "functions."),
        opening=(
            "<|channel|>commentary to=functions.",
            "<|channel|>analysis to=functions.",
            " to=functions.",
        ),
        head=tuple(
            f"{{name}}{channel}{kind}<|message|>"
            for channel in ("", "<|channel|>commentary")
            for kind in (" <|constrain|>json", " json", "")
        ),
        arguments=Json(),
        starts_message=True,
    ),
    CallSyntax(
        "Gemma 4",
        ("<|tool_call>call:",),
        opening="<|tool_call>",
        head="call:{name}",
        arguments=BareKeys('<|"|>'),
        separator="<tool_call|><|tool_call>",
        closing="<tool_call|>",
    ),
    _functions("Seed", "seed:tool_call", ""),
    _functions("Qwen3-Coder", "tool_call", "\n"),
    CallSyntax(
        "GLM",
        ("<tool_call>", "<arg_key>"),
        opening="<tool_call>",
        head="{name}\n",
        arguments=Tags("<arg_key>{name}</arg_key>\n<arg_value>", "</arg_value>"),
        separator="</tool_call>\n<tool_call>",
        closing="</tool_call>",
    ),
    CallSyntax(
        "MiniMax",
        ("<minimax:tool_call>",),
        opening="<minimax:tool_call>\n",
        head='<invoke name="{name}">\n',
        arguments=Tags('<parameter name="{name}">', "</parameter>"),
        tail="</invoke>\n",
        separator="",
        closing="</minimax:tool_call>",
    ),
    CallSyntax(
        "Kimi",
        ("<|tool_calls_section_begin|>",),
        opening="<|tool_calls_section_begin|>",
        head="<|tool_call_begin|>functions.{name}:{id}<|tool_call_argument_begin|>",
        arguments=Json(),
        tail="<|tool_call_end|>",
        separator="",
        closing="<|tool_calls_section_end|>",
        history_id="functions.{name}:{index}",
    ),
    _dsml("DeepSeek V3.2", "function_calls"),
    _dsml("DeepSeek V4", "tool_calls"),
    _deepseek("DeepSeek R1", "```json", "function|{name}\n```json\n", "\n```"),
    _deepseek("DeepSeek V3.1", "", "{name}|", ""),
    _mistral("Mistral Small 3.2", "[CALL_ID]", "{name}[CALL_ID]{id}[ARGS]"),
    _mistral("Mistral", "[ARGS]", "{name}[ARGS]"),
    _list_of_calls(
        "Mistral Nemo", "[TOOL_CALLS]", tail=(', "id": "{id}"}', "}"), history_id="call{index:05}"
    ),
    _list_of_calls("Granite 3", "<|tool_call|>"),
    _list_of_calls("Nemotron Nano 2", "<TOOLCALL>", "</TOOLCALL>"),
    _list_of_calls(
        "Command",
        "<|START_ACTION|>",
        "<|END_ACTION|>",
        head='{"tool_call_id": "{id}", "tool_name": "{name}", "parameters": ',
    ),
    *(
        CallSyntax(
            "LFM2", (sign,), "<|tool_call_start|>[", "{name}", Keywords(), "", ", ", "]<|tool_call_end|>"
        )
        for sign in ("<|tool_call_start|>", "List of tools: ")
    ),
    HERMES,
    CallSyntax(
        "Llama 3",
        ('"parameters": dictionary of argument name',),
        opening=('{"name": "{name}"', '{ "type": "function", "name": "{name}"'),
        head=', "parameters": ',
        arguments=Json(),
        tail="}",
        starts_message=True,
    ),
)


def thought_syntax(template: str) -> ThoughtSyntax | None:
    return next((one for one in THOUGHT_SYNTAXES if all(sign in template for sign in one.signs)), None)


def call_syntax(template: str) -> CallSyntax | None:
    return next((one for one in CALL_SYNTAXES if all(sign in template for sign in one.signs)), None)


def all_text(syntax: ThoughtSyntax | CallSyntax | None) -> str:
    """A text that spells every marker of the syntax."""

    def joined(value: Any) -> str:
        if isinstance(value, tuple):
            return "\n".join(map(joined, value))
        return value if isinstance(value, str) else ""

    return joined(astuple(syntax)) if syntax else ""
