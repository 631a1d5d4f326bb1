from lesutil.runner.book.length import measure, open_words


def page(body):
    return f'<nav>a long menu</nav><article class="bd-article">{body}</article>'


def test_code_formulas_and_folds_do_not_count():
    body = """
        <p>One <a>two</a>, <span class="math">x + y</span> – <code>no word</code> 3.5</p>
        <table><tr><td>four</td><td>five</td></tr></table>
        <details><summary>six</summary><p>no word</p></details>
        <div class="dropdown admonition"><p class="admonition-title">seven</p><p>no word</p></div>
        <details class="hide"><summary>Show the code</summary></details>
        <pre>no word</pre><script>no word</script>
    """
    assert open_words(page(body)) == 7


def test_the_main_path_is_the_first_part_and_has_at_most_eight_chapters(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/start.html").write_text(page("one two"))
    (tmp_path / "notebooks/errata.html").write_text(page("one two three"))
    length = measure(tmp_path)
    assert (length.on_the_main_path, length.in_all) == (2, 5)
    assert len(length.main_path) <= 8
