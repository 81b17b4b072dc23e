"""Tools, and models without weights, for the tests of tool calls and thoughts."""

import re
from typing import Literal

import gguf
import pydantic
from tokenizer_support import byte_level, load, public_file

from packlane._chat.masks import Masks
from packlane._chat.parser import Layout, ReplyParser
from packlane._chat.planner import ChatOptions, Planner
from packlane._chat.syntaxes import all_text, call_syntax, thought_syntax
from packlane._chat.tools import calls_in
from packlane._text.reply_text import text_of

END = "<eos>"
QUESTION = [{"role": "user", "content": "What now?"}]


class Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class Place(Strict):
    name: str
    near: list["Place"] = pydantic.Field([], max_length=2)


class Search(Strict):
    query: str
    limit: int = pydantic.Field(ge=1, le=20)
    unit: Literal["km", "sea miles"] = "km"
    code: str = pydantic.Field("AB", pattern="^[A-Z]{2}$")
    exact: bool = False
    page: int | None = None
    note: str | None = None
    tags: list[str] = []
    place: Place | None = None


class Nothing(Strict):
    pass


# One name starts the other.
MODELS = {"search": Search, "search_again": Nothing}


def tool(name, parameters, **more):
    return {
        "type": "function",
        "function": {"name": name, "description": f"Does {name}.", "parameters": parameters, **more},
    }


TOOLS = [tool(name, model.model_json_schema()) for name, model in MODELS.items()]


def real_template(name):
    return public_file(f"templates/{name}.jinja").read_text()


class Speaker:
    """A template with a vocabulary of bytes and of its syntaxes' markers."""

    def __init__(self, template, marker_type=gguf.TokenType.CONTROL):
        spelled = all_text(thought_syntax(template)) + all_text(call_syntax(template))
        markers = dict.fromkeys(re.findall(r"<[^<>{}\s]+>|\[[A-Z_/]+\]", spelled), marker_type)
        metadata = byte_level(extra={END: gguf.TokenType.CONTROL} | markers, eos_token_id=256)
        self.tokenizer = load(metadata | {"tokenizer.chat_template": template})
        self.size = 257 + len(markers)
        self.planner = Planner(self.tokenizer, self.size)

    def prompt(self, messages, **options):
        return self.tokenizer.spelled_out(self.planner.prompt(messages, ChatOptions(**options)).tokens).text

    def form(self, messages=QUESTION, **options):
        options = ChatOptions(**options)
        return self.planner.form(self.planner.prompt(messages, options), options)

    def masks(self, form):
        return Masks(form.layout or Layout(first_phase="answer"), form.constraints)

    def allowed(self, mask):
        return [token for token in range(self.size) if not mask or mask[token // 8] >> token % 8 & 1]

    def refusal(self, form, text):
        """The rest of the text, and a stop token, from the first token that the masks forbid."""
        masks, previous = self.masks(form), None
        tokens = self.tokenizer.encode(text + END, add_bos=False)
        for place, token in enumerate(tokens):
            if token not in self.allowed(masks(previous)):
                return self.tokenizer.spelled_out(tokens[place:]).text
            previous = token
        return None

    def babble(self, form, chance, longest=3000):
        """A random reply within the masks. It likes the tokens that close things."""
        masks, tokens = self.masks(form), []
        closers = {*self.tokenizer.encode("\"'}]),< \n\\", add_bos=False), *range(256, self.size)}
        while tokens[-1:] != [256] and len(tokens) < longest:
            allowed = self.allowed(masks(tokens[-1] if tokens else None))
            liked = [token for token in allowed if token in closers]
            tokens.append(chance.choice(liked if liked and chance.random() < 0.35 else allowed))
        return self.tokenizer.spelled_out(tokens).text


def parsed(form, *chunks):
    """The thought, the answer and the calls."""
    parser = ReplyParser(form.layout)
    deltas = [delta for chunk in chunks for delta in parser.feed(chunk)] + parser.feed("", is_last=True)
    calls = [(call.name, call.arguments) for call in calls_in(deltas)]
    return text_of(deltas, "thought"), text_of(deltas, "answer"), calls
