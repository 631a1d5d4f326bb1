from lesutil.runner.book.excerpts import places


def test_each_place_has_its_own_text_and_no_tex():
    body = r"""
    <section id="top"><h1>Title<a class="headerlink">#</a></h1>
      <p>For <span class="math">\(m\)</span> rows, <span class="math">\(\beta/m\)</span> is small.</p>
      <section id="part"><h2>Part</h2><p>Before.</p>
        <div class="proof lemma" id="lemma-a4"><p class="admonition-title">Lemma A.4</p>
          <section id="proof-content"><p>It holds.</p></section></div>
        <div class="proof" id="proof"><p>Proof. So.</p></div>
      </section>
    </section>"""
    assert places(body) == [
        {"id": "top", "title": "Title", "text": "For m rows, … is small."},
        {"id": "part", "title": "Part", "text": "Before. Proof. So."},
        {"id": "lemma-a4", "title": "Lemma A.4", "text": "It holds."},
    ]
