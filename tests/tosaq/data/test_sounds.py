import io
import random
import wave

import numpy as np
import pytest
from scipy.io import wavfile

from ir.errors import TosaqError
from ir.limits import Limits
from tests.tosaq.data.binding import bound, refusal, said, source, values

PCM = np.random.default_rng(0).integers(-128, 128, 250).astype("i2") * 256
SOUND = PCM / 32768


def wav(sound, rate=16000):
    file = io.BytesIO()
    wavfile.write(file, rate, sound)
    return file.getvalue()


def with_24_bits():
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((1, 3, 16000, 0, "NONE", ""))
        out.writeframes(b"".join(b"\0" + value.tobytes() for value in PCM))
    return file.getvalue()


FORMS = {
    "16 bits": wav(PCM),
    "8 bits": wav((PCM // 256 + 128).astype("u1")),
    "24 bits": with_24_bits(),
    "32 bits": wav(PCM.astype("i4") << 16),
    "float": wav(SOUND.astype("f4")),
    "stereo": wav(np.stack([2 * SOUND, 0 * SOUND], axis=1)),
    "from a pipe": b"RIFF\xff\xff\xff\xff" + wav(PCM)[8:40] + b"\xff" * 4 + PCM.tobytes(),
    "clips": {"10.wav": wav(PCM[100:]), "2.WAV": wav(PCM[:100]), "list.csv": "1,2"},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_windows(form, tmp_path):
    samples = bound(tmp_path, FORMS[form], (1, 100, 1))
    np.testing.assert_array_equal(values(samples), SOUND[:200].reshape(2, 100, 1))
    assert "ends of 1 file(s) fill no window" in said(samples)
    assert ("mono" in said(samples)) == (form == "stereo")


def test_a_short_clip_is_padded_and_folders_give_labels(tmp_path):
    files = {"no/a.wav": wav(PCM[:60]), "yes/b.wav": wav(PCM)}
    samples = bound(tmp_path, files, (1, 100), "evaluation", classes=["yes", "no"])
    np.testing.assert_array_equal(values(samples)[0], np.pad(SOUND[:60], (0, 40)))
    assert samples.labels.tolist() == [1, 0, 0]
    assert "Silence was added to the end of 'no/a.wav'" in said(samples)


def test_an_integer_input_gets_16_bits(tmp_path):
    assert values(bound(tmp_path, FORMS["float"], (250,), dtype="i4")).tolist() == PCM.tolist()


def test_unlike_rates_need_the_option(tmp_path):
    def tone(rate, hertz):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate) / 2

    too_high = tone(44100, 440) + tone(44100, 15000)
    files = {"a.wav": wav(tone(16000, 440)), "b.wav": wav(too_high, 44100)}
    error = refusal(tmp_path, files, (1, 1600))
    assert "'b.wav' at 44100 Hz" in error.detail and error.suggestion == {"sample_rate": 16000}
    samples = bound(tmp_path, files, (1, 1600), sample_rate=16000)
    np.testing.assert_allclose(*values(samples)[:, 50:-50], atol=2e-3)
    assert "1 file(s) were resampled" in said(samples)
    assert "44100 Hz" in said(bound(tmp_path, files["b.wav"], (1, 1600)), "sample_rate_assumed")


def test_clips_of_one_length_settle_an_open_shape(tmp_path):
    clips = source(tmp_path, {"a.wav": wav(PCM), "b.wav": wav(PCM)})
    assert clips.shape_for("x", (1, None, 1), ["x"]) == (1, 250, 1)
    with pytest.raises(TosaqError, match="input_shapes"):
        source(tmp_path, wav(PCM)).shape_for("x", (1, None), ["x"])


@pytest.mark.parametrize(
    ("files", "shape", "options", "words"),
    [
        (wav(PCM), (1, 10, 25), {}, "Send its features as arrays"),
        (wav(PCM), (1,), {}, "input_shapes"),
        ({"a.wav": wav(PCM)[:300]}, (1, 100), {}, "'a.wav': it is cut short"),
        ({"a.wav": wav(PCM[:0])}, (1, 100), {}, "'a.wav': it is empty"),
        ({"a.wav": wav(PCM), "b.mp3": b"ID3"}, (1, 100), {}, "'b.mp3': it is no WAV or FLAC"),
        ({"a.wav": wav(SOUND * np.nan)}, (1, 100), {}, "NaN or infinity in 'a.wav'"),
        (wav(PCM, 10**9), (1, 100), {}, "claims a rate"),
        (wav(PCM), (1, 100), {"limits": Limits(tensor_bytes=999)}, "more than 999 bytes"),
        (wav(PCM, 1), (9,), {"sample_rate": 9999, "limits": Limits(9999)}, "more than 9,999"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(files, shape, options, words, tmp_path):
    assert words in refusal(tmp_path, files, shape, **options).detail


def test_damage_ends_in_samples_or_a_refusal(tmp_path):
    rng, codes = random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(FORMS[rng.choice(["16 bits", "float", "stereo"])])
        damaged[rng.randrange(60)] = rng.randrange(256)
        try:
            bound(tmp_path, bytes(damaged), (1, 100))
        except TosaqError as error:
            codes.add(error.code)
    assert codes == {"invalid_calibration"}
