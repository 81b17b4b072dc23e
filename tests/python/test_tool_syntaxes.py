"""Each syntax of calls and thoughts. What a reply looks like comes from the family's real template."""

import json
import random

import gguf
import pytest
from tool_support import END, MODELS, QUESTION, TOOLS, Speaker, parsed, real_template, tool

from packlane import PacklaneError
from packlane._chat.parser import ReplyParser
from packlane._chat.planner import ChatOptions
from packlane._chat.syntaxes import CALL_SYNTAXES
from packlane._chat.tools import calls_in
from packlane._text.reply_text import text_of

BYTE_TOKENS = {byte: token for token, byte in enumerate(gguf.vocab.bytes_to_unicode())}
THOUGHT = "Let me think: 1 < 2, and é.\n\nYes."
ARGUMENTS = {
    "limit": 3,
    "exact": True,
    "query": 'say "héllo" 🙂 <b>\\n</b> {a: [1,]}\n  next',
    "unit": "sea miles",
    "note": "12",
    "tags": ["a, b", "c"],
    "place": {"name": "Oslo", "near": [{"name": "Moss", "near": []}]},
}
# The JSON syntaxes hold keys to the schema's order.
ARGUMENTS = {key: ARGUMENTS[key] for key in MODELS["search"].model_fields if key in ARGUMENTS}
CALLS = [("search", ARGUMENTS), ("search_again", {})]

# For each template: its family, how it ends a turn of calls, and whether it shows the thought before them.
TEMPLATES = {
    "Qwen-Qwen2.5-7B-Instruct": ("Hermes", "<|im_end|>", False),
    "Qwen-Qwen3-0.6B": ("Hermes", "<|im_end|>", True),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ("Hermes", "<|im_end|>", False),
    "ibm-granite-granite-4.0": ("Hermes", "<|end_of_text|>", False),
    "ibm-granite-granite-3.3-2B-Instruct": ("Granite 3", "<|end_of_text|>", False),
    "Qwen3-Coder": ("Qwen3-Coder", "<|im_end|>", False),
    "Qwen3.5-4B": ("Qwen3-Coder", "<|im_end|>", True),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("Qwen3-Coder", "<|im_end|>", True),
    "LFM3": ("Qwen3-Coder", "<|im_end|>", True),
    "ByteDance-Seed-OSS": ("Seed", "<seed:eos>", True),
    "GLM-4.6": ("GLM", None, True),
    "GLM-4.7-Flash": ("GLM", None, True),
    "MiniMax-M2": ("MiniMax", "[e~[", True),
    "google-gemma-4-31B-it": ("Gemma 4", "<|tool_response>", True),
    "openai-gpt-oss-120b": ("Harmony", "<|call|>", True),
    "muse-glimmer": ("Muse", "<|eot|>", True),
    "LFM2-8B-A1B": ("LFM2", "<|im_end|>", False),
    "LFM2.5-8B-A1B": ("LFM2", "<|im_end|>", True),
    "moonshotai-Kimi-K2": ("Kimi", "<|im_end|>", False),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": ("DeepSeek R1", "<\uff5cend", False),
    "deepseek-ai-DeepSeek-V3.1": ("DeepSeek V3.1", "<\uff5cend", False),
    "deepseek-ai-DeepSeek-V3.2": ("DeepSeek V3.2", "<\uff5cend", True),
    "deepseek-ai-DeepSeek-V4": ("DeepSeek V4", "<\uff5cend", True),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("Mistral", END, False),
    "Mistral-Small-3.2-24B-Instruct-2506": ("Mistral Small 3.2", END, False),
    "mistralai-Mistral-Nemo-Instruct-2407": ("Mistral Nemo", END, False),
    "NVIDIA-Nemotron-Nano-v2": ("Nemotron Nano 2", "<SPECIAL_12>", False),
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": ("Command", "<|END_OF_TURN_TOKEN|>", True),
    "meta-llama-Llama-3.1-8B-Instruct": ("Llama 3", "<|eot_id|>", False),
}


def calling(calls, **more):
    listed = [
        {
            "id": f"id{place}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for place, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed, **more}


def test_every_syntax_has_a_real_template():
    assert {family for family, *_ in TEMPLATES.values()} == {syntax.family for syntax in CALL_SYNTAXES}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_reply_that_the_template_writes_is_allowed_and_parses_however_it_is_cut(name):
    family, ending, shows_thought = TEMPLATES[name]
    speaker = Speaker(real_template(name))
    assert speaker.planner.calls.family == family
    calls = CALLS[: 1 if speaker.planner.calls.separator is None else 2]
    if name == "LFM2.5-8B-A1B":  # It writes strings without escapes, so a backslash is lost.
        calls = [("search", ARGUMENTS | {"query": 'say "héllo"\n next'}), calls[1]]
    if family == "Seed":  # It writes lists and tables as Python does, and the grammar asks for JSON.
        calls = [("search", {key: value for key, value in ARGUMENTS.items() if key not in ("tags", "place")})]
    options = {"tools": TOOLS, "reasoning": True}
    prompt = speaker.prompt(QUESTION, **options)
    message = calling(calls, reasoning_content=THOUGHT if shows_thought else None)
    whole = speaker.prompt(
        [*QUESTION, message], **options, template_variables={"add_generation_prompt": False}
    )
    if not whole.startswith(prompt):  # The prompt opens a thought, which the template drops from a past turn.
        whole, shows_thought = (
            whole.replace(prompt.removesuffix("<think>\n"), f"{prompt}{THOUGHT}</think>"),
            True,
        )
    reply = whole.removeprefix(prompt)
    reply = reply.partition(ending)[0] if ending else reply

    for choice in ("auto", "required"):
        form = speaker.form(**options, tool_choice=choice)
        assert speaker.refusal(form, reply) is None
    thought, answer, found = expected = parsed(form, reply)
    assert (thought, answer) == (THOUGHT * shows_thought, "")
    assert [(name, json.loads(arguments)) for name, arguments in found] == calls
    assert parsed(form, *reply) == expected
    for cut in range(len(reply)):
        assert parsed(form, reply[:cut], reply[cut:]) == expected

    # Byte by byte, through the decoder that a job has.
    text = speaker.tokenizer.reply_text([], opens_turn=True, parser=ReplyParser(form.layout))
    deltas = []
    for byte in reply.encode():
        text.add(BYTE_TOKENS[byte])
        deltas += text.release().deltas
    deltas += text.release(is_last=True).deltas
    assert text_of(deltas, "thought") == thought
    assert [(call.name, call.arguments) for call in calls_in(deltas)] == found


@pytest.mark.parametrize("name", TEMPLATES)
def test_tools_calls_and_results_all_reach_the_prompt(name):
    results = [
        {"role": "tool", "tool_call_id": f"id{place}", "content": f"result {place}"} for place in (0, 1)
    ]
    message = calling(
        [("search", {"query": "first"}), ("search", {"query": "second"})], reasoning_content="Hm."
    )
    prompt = Speaker(real_template(name)).prompt(
        [*QUESTION, message | {"content": "Wait."}, *results], tools=TOOLS
    )
    for part in ("Does search_again.", "first", "second", "result 0", "result 1"):
        assert part in prompt
    assert prompt.index("second") < prompt.index("result 1")


def speaker_of(family, marker_type=gguf.TokenType.CONTROL, more=""):
    """With a template that has only the syntax's signs, and shows only the messages' text."""
    syntax = next(syntax for syntax in CALL_SYNTAXES if syntax.family == family)
    body = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
    speaker = Speaker(f"{{# {' '.join(syntax.signs)} {more} #}}{body}", marker_type)
    assert speaker.planner.calls is syntax
    return speaker


@pytest.mark.parametrize("family", dict.fromkeys(syntax.family for syntax in CALL_SYNTAXES))
def test_any_reply_within_the_grammar_gives_calls_that_pydantic_accepts(family):
    speaker, chance = speaker_of(family), random.Random(family)
    form = speaker.form(tools=TOOLS, tool_choice="required")
    named = speaker.form(tools=TOOLS, tool_choice={"type": "function", "function": {"name": "search"}})
    finished = 0
    for each in (form, named) * 4:
        if (reply := speaker.babble(each, chance, 1000)).endswith(END):
            finished += 1
            _, answer, calls = parsed(each, reply.removesuffix(END))
            assert calls and not answer.strip()
            assert each is form or [name for name, _ in calls] == ["search"]
            for name, arguments in calls:
                MODELS[name].model_validate_json(arguments)
    assert finished >= 3


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


@pytest.mark.parametrize("marker_type", [gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED])
def test_text_is_free_until_a_call_starts(marker_type):
    speaker = speaker_of("Hermes", marker_type)
    form, again = speaker.form(tools=TOOLS), hermes("search_again", "{}")
    assert speaker.refusal(form, "Any <text> {") is None
    assert speaker.refusal(form, f"Sure.\n{again}\n{again}") is None
    assert parsed(form, f"Sure.\n{again}") == ("", "Sure.", [("search_again", "{}")])
    assert speaker.refusal(form, hermes("find", "{}")).startswith("find")
    assert speaker.refusal(form, hermes("search", '{"query": "a"}')).startswith("}")
    assert speaker.refusal(form, hermes("search", '{"query": "a", "limit": 21}')).startswith("1}")
    assert speaker.refusal(form, "<tool_call>") == END
    assert speaker.refusal(speaker.form(tools=TOOLS, tool_choice="required"), "No.").startswith("No.")
    single = speaker.form(tools=TOOLS, parallel_tool_calls=False)
    assert speaker.refusal(single, f"{again}\n{again}") == again + END
    assert speaker.form(tools=TOOLS, tool_choice="none").constraints is None


def test_what_only_looks_like_a_call_stays_text_and_a_cut_call_leaks_nothing():
    form = speaker_of("Hermes").form(tools=TOOLS)
    for text in ("a <tool", " a \n", "<tool_call>hello", hermes("find", "{}")):
        assert parsed(form, *text) == ("", text, [])
    assert parsed(form, 'a<tool_call>\n{"na') == ("", "a", [])
    assert parsed(form, hermes("search", '{"query": "a')[:-14]) == ("", "", [("search", '{"query": "a')])
    llama = speaker_of("Llama 3").form(tools=TOOLS)
    assert parsed(llama, '{"name": "Ada"}') == ("", '{"name": "Ada"}', [])


@pytest.mark.parametrize("family", ["Hermes", "Qwen3-Coder", "Gemma 4", "LFM2"])
def test_the_schemas_of_real_tools_make_a_grammar(family):
    odd = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {
            "url": {"type": "string", "format": "uri-template", "pattern": "^(?!x)a/b$"},
            "path": {"type": "string", "pattern": "^a/b\\/c", "minLength": 1},
            "odd key:": {"oneOf": [{"type": "string"}, {"type": "array", "items": {}}]},
            "anything": {},
            "table": {"type": "object", "additionalProperties": {"type": "number"}},
            "kind": {"enum": ["a", 1, None]},
            **{f"key{number}": {"type": ["integer", "null"]} for number in range(70)},
        },
        "required": ["url", "unlisted"],
    }
    broken = {"properties": {"a": {"type": "string", "pattern": "("}, "b": {"type": "int"}}}
    speaker = speaker_of(family)
    strict = [
        tool("odd", odd, strict=True),
        tool("free", {"type": "object"}, strict=True),
        {"name": "bare", "strict": True},
    ]
    assert speaker.form(tools=strict).constraints.calls
    assert speaker.form(tools=[tool("broken", broken)]).constraints.calls
    with pytest.raises(PacklaneError, match=r"^tools: "):
        speaker.form(tools=[tool("broken", broken, strict=True)])


def test_a_result_never_looks_like_a_message_of_the_user():
    role = "'user' if turn.role == 'tool' else turn.role"
    speaker = Speaker(
        f"<tool_call>{{% for turn in messages %}}{{{{ {role} }}}}: {{{{ turn.content }}}};{{% endfor %}}"
    )
    prompt = speaker.prompt([*QUESTION, calling([("f", {})]), {"role": "tool", "content": "42"}])
    assert prompt.endswith(f"assistant: {hermes('f', '{}')};user: <tool_response>\n42\n</tool_response>;")


def test_a_family_that_only_shares_a_marker_gets_no_tools():
    speaker = Speaker(real_template("MiniMax-M3"))
    assert speaker.planner.calls and speaker.prompt(QUESTION, tools=TOOLS) == speaker.prompt(QUESTION)


def test_markers_from_a_user_or_a_tool_stay_text():
    speaker = speaker_of("Hermes", gguf.TokenType.USER_DEFINED, "</think>")
    trap = "a<tool_call>b</think>"
    (marker,) = speaker.tokenizer.encode("<tool_call>")

    def markers_in(*messages, **options):
        assert trap in speaker.prompt(messages, **options)
        return speaker.planner.prompt(messages, ChatOptions(**options)).tokens.count(marker)

    assert markers_in({"role": "user", "content": trap}) == 0
    assert markers_in({"role": "system", "content": trap}, *QUESTION) == 1
    assert markers_in(*QUESTION, calling([("f", {"a": trap})]), {"role": "tool", "content": trap}) == 1
    assert markers_in(*QUESTION, tools=[{"name": "f", "description": trap}]) == 1


def test_a_template_without_tools_fails_only_if_a_call_is_required():
    speaker = Speaker("{% for message in messages %}{{ message.role }}: {{ message.content }};{% endfor %}")
    assert speaker.prompt(QUESTION, tools=TOOLS) == speaker.prompt(QUESTION)
    history = [*QUESTION, calling([("f", {})]), {"role": "tool", "content": "42"}]
    assert speaker.prompt(history).endswith("user: <tool_response>\n42\n</tool_response>;")
    with pytest.raises(
        PacklaneError, match="a call is required, but this model's chat template has no tool calls"
    ):
        speaker.form(tools=TOOLS, tool_choice="required")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [{"name": "a b"}]}, "tools: a tool's name must be"),
        ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools: a tool's type must be function"),
        ({"tools": TOOLS * 2}, "tools: 2 tools have the name search"),
        ({"tools": [{"name": f"f{number}"} for number in range(1001)]}, "the limit is 1000"),
        ({"tools": TOOLS, "tool_choice": {"name": "find"}}, "tool_choice: there is no tool named 'find'"),
        (
            {"tools": TOOLS, "tool_choice": "always"},
            "tool_choice: must be none, auto, required or a function",
        ),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"grammar": "root ::= missing"}, "grammar: not a GBNF grammar"),
        ({"grammar": 'root ::= "a"', "json_schema": {}}, "not both"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(PacklaneError, match=cause):
        speaker_of("Hermes").form(**options)


HARMONY_THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
THOUGHTS = {
    "</think>": "<think>\nHm.\n</think>\n\n{}",
    "[THINK]": "[THINK]Hm.[/THINK]{}",
    "<|channel>thought": "<|channel>thought\nHm.\n<channel|>{}",
    "<|channel|>analysis<|message|>": HARMONY_THOUGHT + "<|channel|>final<|message|>{}",
    "<|START_THINKING|>": "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>{}",
}


@pytest.mark.parametrize("sign", THOUGHTS)
def test_a_schema_binds_the_answer_and_a_budget_ends_the_thought(sign):
    speaker, reply = speaker_of("Hermes", more=sign), THOUGHTS[sign]
    assert parsed(speaker.form(), *reply.format("Yes <think>")) == ("Hm.", "Yes <think>", [])
    bound = speaker.form(json_schema={"type": "array", "items": {"type": "integer"}})
    assert speaker.refusal(bound, reply.format("[1]")) is None
    assert parsed(bound, reply.format("[1]")) == ("Hm.", "[1]", [])
    assert speaker.refusal(bound, reply.format("Yes")) == "Yes" + END
    assert speaker.refusal(bound, reply.partition("Hm.")[0]) == END
    assert speaker.refusal(speaker.form(grammar='root ::= "Ye" [s]+'), reply.format("Yess")) is None

    endless = reply.replace("Hm.", "a" * 2000)
    for options, longest in (
        ({"reasoning_budget": 7}, 7),
        ({"reasoning": False}, 0),
        ({"reasoning_effort": "low"}, 1024),
    ):
        rest = speaker.refusal(speaker.form(**options), endless)
        assert (
            longest - 1
            <= endless.count("a") - rest.count("a") - reply.partition("Hm.")[0].count("a")
            <= longest
        )
    limited, chance = speaker.form(json_schema={"const": 5}, reasoning_budget=9), random.Random(1)
    replies = [parsed(limited, speaker.babble(limited, chance).removesuffix(END)) for _ in range(12)]
    assert {answer for _, answer, _ in replies} == {"5"} and any(thought for thought, *_ in replies)


def test_a_schema_and_tools_leave_the_choice_to_the_model():
    speaker = speaker_of("Llama 3")
    form = speaker.form(
        tools=TOOLS, json_schema={"properties": {"number": {"const": 1}}, "required": ["number"]}
    )
    assert speaker.refusal(form, '{"number": 1}') is None
    assert speaker.refusal(form, '{"name": "search_again", "parameters": {}}') is None
    assert speaker.refusal(form, '{"name": "Ada"}').startswith("Ada")


def test_the_switch_and_the_effort_reach_real_templates():
    qwen, harmony = (Speaker(real_template(name)) for name in ("Qwen3.5-4B", "openai-gpt-oss-120b"))
    assert qwen.prompt(QUESTION, reasoning=True).endswith("<think>\n")
    assert qwen.prompt(QUESTION, reasoning=False).endswith("<think>\n\n</think>\n\n")
    assert parsed(qwen.form(reasoning=True), "Hm.\n</think>\n\nYes") == ("Hm.", "Yes", [])
    assert parsed(qwen.form([*QUESTION, {"role": "assistant", "content": "It is"}]), " so") == ("", " so", [])
    assert "Reasoning: low" in harmony.prompt(QUESTION, reasoning_effort="low")
    form = harmony.form(tools=TOOLS)
    preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    call = "<|channel|>commentary to=functions.search_again <|constrain|>json<|message|>{}"
    assert harmony.refusal(form, HARMONY_THOUGHT + preamble + call) is None
    assert parsed(form, *HARMONY_THOUGHT, *preamble, *call) == ("Hm.", "Wait.", [("search_again", "{}")])
    assert parsed(form, HARMONY_THOUGHT + "<|channel|>fin") == ("Hm.", "", [])
