from hypothesis import given
from hypothesis import strategies as st

from keepwarm.engine.sessions.cache.match import Filler, align_tokens
from keepwarm.engine.sessions.cache.tree import Tree, end_of_run
from keepwarm.engine.sessions.format.names import ROOT, Segment, parse
from keepwarm.engine.sessions.manager.eviction import surplus_checkpoints
from keepwarm.engine.types.tokens import common_length

PIECES = [b"a", b"b", b"ab", b"ba", b"aab", b"", b""]  # the last two are special tokens
A, B, AB, BA, AAB, START, END = range(len(PIECES))
SESSION = "1" * 16
token_bytes = PIECES.__getitem__
token_lists = st.lists(st.sampled_from(range(len(PIECES))), max_size=12)


def text(tokens):
    return b"".join(token_bytes(token) or b"<%d>" % token for token in tokens)


def naive_cover(prompt, stored):
    """The longest beginning of the prompt that some beginning of `stored` spells."""
    spelt = {text(stored[:length]) for length in range(len(stored) + 1)}
    return max(n for n in range(len(prompt) + 1) if text(prompt[:n]) in spelt)


def deepest(tree, tokens):
    return end_of_run(tree.cover(tokens))


def tree_of(conversations):
    tokens = {}
    tree = Tree(lambda segment: tokens[segment], token_bytes)
    for conversation in conversations:
        position, parent = deepest(tree, conversation)
        if rest := conversation[position:]:
            segment = Segment.of(
                parent.id if parent else ROOT, conversation, position, len(conversation), SESSION
            )
            tokens[segment] = rest
            tree.add(segment)
    return tree, tokens


@given(st.lists(token_lists, max_size=10), token_lists)
def test_the_tree_finds_what_a_search_of_every_conversation_finds(conversations, prompt):
    tree, _ = tree_of(conversations)
    by_id = max((common_length(prompt, stored) for stored in conversations), default=0)
    assert deepest(tree, prompt).position == by_id
    covered, aligned = tree.align_tokens(prompt, SESSION)
    assert tree.align_tokens(prompt, "another") == (by_id, prompt)
    assert covered == max((naive_cover(prompt, stored) for stored in conversations), default=0)
    assert text(aligned) == text(prompt)
    assert len(aligned) - deepest(tree, aligned).position <= len(prompt) - covered


@given(st.lists(token_lists, max_size=10))
def test_each_token_is_stored_once(conversations):
    _, tokens = tree_of(conversations)
    prefixes = {tuple(c[:n]) for c in conversations for n in range(1, len(c) + 1)}
    assert sum(map(len, tokens.values())) == len(prefixes)
    assert all(parse(segment.name) == segment for segment in tokens)


def test_a_reply_keeps_the_tokens_in_which_it_was_sampled():
    assert align_tokens([START, AAB, A, END, B], [START, A, A, BA], token_bytes) == (
        3,
        [START, A, A, BA, END, B],
    )


def test_special_tokens_agree_only_by_id():
    assert align_tokens([A, START, B], [A, END, B], token_bytes) == (1, [A, START, B])


@given(st.integers(0, 1500), st.integers(0, 600), st.integers(0, 600))
def test_common_length(same, more_a, more_b):
    assert common_length([7] * same + [1] * more_a, [7] * same + [2] * more_b) == same


@given(st.lists(token_lists, max_size=10), token_lists, st.data())
def test_a_lost_segment_is_a_gap_and_hides_no_other(conversations, prompt, data):
    tree, tokens = tree_of([*conversations, [START]])
    before = tree.cover(prompt)
    tree.remove(lost := data.draw(st.sampled_from(list(tokens))))
    assert tree.cover(prompt) == [span for span in before if span.segment != lost]
    tree.add(lost)
    assert tree.cover(prompt) == before


def test_thinning_keeps_few_checkpoints_and_bounds_what_is_read_again():
    kept = []
    for position in range(50, 30_001, 50):
        kept.append(position)
        kept = sorted(set(kept) - set(surplus_checkpoints(kept)))
    assert len(kept) < 30
    assert kept[0] == 50
    assert kept[-6:] == list(range(29_750, 30_001, 50))
    for target in range(50, 30_000, 70):
        nearest = max(position for position in kept if position <= target)
        assert target - nearest <= max(50, (30_000 - target) / 2)


def test_a_filler_is_passed_over_only_if_it_is_whole_and_the_prompt_goes_on_after_it():
    filler, prompt = Filler([START, A, B, END], token_bytes), [B, END, B, B]
    for block in [START, A, B, END], [START, AB, END]:
        stored = [B, END, *block, B]
        assert align_tokens(prompt, stored, token_bytes, filler) == (3, [*stored, B])
    for rest in [START, A, END, B], [START, A, B, END, A], [START, A, B, END]:
        assert align_tokens(prompt, [B, END, *rest], token_bytes, filler) == (2, prompt)
