import matplotlib as mpl
import pytest
from matplotlib.figure import Figure

from lesutil.report import style


def draw(text, path):
    with mpl.rc_context():
        style.use_style()
        figure = Figure()
        figure.text(0, 0, text)
        figure.savefig(path)


@pytest.mark.filterwarnings("error")
def test_letters_that_the_main_font_lacks_come_from_an_installed_fallback(monkeypatch, tmp_path, caplog):
    script_a = "\U0001d49c"  # in STIX, which Matplotlib ships
    monkeypatch.setattr(style, "_FALLBACK_FONTS", ("No Such Font",))
    with pytest.raises(UserWarning, match="missing from font"):
        draw(script_a, tmp_path / "a.png")
    monkeypatch.setattr(style, "_FALLBACK_FONTS", ("No Such Font", "STIXGeneral"))
    draw(script_a, tmp_path / "a.png")
    assert "No Such Font" not in caplog.text
