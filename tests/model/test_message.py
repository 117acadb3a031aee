from streamcheck.model.message import Message, message


def test_quoted_text_is_shown_as_it_is_and_never_read_as_a_template():
    assert str(message('"$text" was sent', text="$text {0}\n\x1b")) == '"$text {0}⏎␛" was sent'


def test_a_long_quotation_loses_its_middle():
    assert str(message("$text", 8, text="abcdefghijkl")) == "abcd…jkl"


def test_masking_reaches_every_quotation_and_none_of_our_own_words():
    inner = message('the call to "$name"', name="get_tide")
    outer = message("$call has $text in $ours", call=inner, text="Oslo", ours=Message("content"))
    assert str(outer.followed_by("!").masked(str.upper)) == (
        'the call to "GET_TIDE" has OSLO in content!'
    )
