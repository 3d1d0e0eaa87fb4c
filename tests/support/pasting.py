"""Puts a fix's code into a script, as a user who follows its comments would."""

import ast
import re
import textwrap

MARK = "# paste"


def _statement_at(source, line):
    statements = [it for it in ast.walk(ast.parse(source)) if isinstance(it, ast.stmt)]
    around = [it for it in statements if it.lineno <= line <= it.end_lineno]
    return min(around, key=lambda it: it.end_lineno - it.lineno)


def _with_arguments(source, code):
    """Each line is `name=value,`, for the calls that the latest comment names."""
    tree, callee = ast.parse(source), None
    for line in code.splitlines():
        callee = (re.findall(r"# in ([\w.]+)", line) or [callee])[0]
        given = ast.parse(f"f({line}\n)").body[0].value.keywords
        calls = [it for it in ast.walk(tree) if isinstance(it, ast.Call)]
        calls = [it for it in calls if f".{ast.unparse(it.func)}".endswith(f".{callee}")]
        assert calls, f"the script has no call of {callee}"
        for call in calls:
            names = [it.arg for it in given]
            call.keywords = [it for it in call.keywords if it.arg not in names] + given
            if callee == "DataLoader":
                del call.args[1:]  # the batch's size
    return ast.unparse(tree)


def _at_line(source, code, where, line):
    lines, statement = source.splitlines(), _statement_at(source, line)
    first, last = statement.lineno - 1, statement.end_lineno
    while "and the backward pass" in code and ".backward(" not in lines[last - 1]:
        last += 1
    old = textwrap.dedent("\n".join(lines[first:last]))
    if whole := re.search(r"with part for (\S+?),?$", code, re.MULTILINE):
        old = re.sub(rf"(?<![\w.]){re.escape(whole[1])}(?![\w=])", "part", old)
    new = f"{code}\n{old if where == 'before' else textwrap.indent(old, '    ')}"
    lines[first:last] = [textwrap.indent(new, " " * statement.col_offset)]
    return "\n".join(lines)


def _edited(source, code, edit):
    for old, new in zip(edit[::2], edit[1::2], strict=True):
        assert old in source, f"the script has no {old}"
        source = source.replace(old, new.replace("CODE", code.partition("  #")[0]))
    if any("CODE" in it for it in edit):
        return source
    if re.match(r"\w+=.*,  # in ", code):
        return _with_arguments(source, code)
    if place := re.search(r"# (around|here|before) \S+:(\d+)", code):
        return _at_line(source, code, place[1], int(place[2]))
    assert MARK in source, f"the script has no place for:\n{code}"
    return re.sub(rf"( *){MARK}", lambda it: textwrap.indent(code, it[1]), source)


def paste(source, code, edit=()):
    """Code that does not say where it goes takes the place of each `# paste`. `edit` has pairs of
    old and new text, which may add that mark. In new text, CODE is the code without its comment."""
    return f"import torch\n{_edited(source, code, edit)}"
