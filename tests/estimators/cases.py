"""One table of models, batches and losses as people have them. Each case also says plainly what it means."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, rnn
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

M, TESTS = 12, 5


@dataclass
class Case:
    """`rows` are (inputs, label) for each example. `outputs` runs `plain` on one's inputs, and `loss` scores that."""

    plain: nn.Module
    rows: list
    give: Callable  # from some of the rows to the form in which the user has them
    model: nn.Module = None  # as the user has it, if that is not `plain`
    outputs: Callable = lambda model, x: model(x[None])
    loss: Callable = lambda outputs, label: functional.cross_entropy(outputs, label[None])
    options: dict = field(default_factory=dict)
    head: str = "2"  # the name of the last linear layer in `plain`
    names: tuple = None
    warns: str = None
    last_layer_refusal: str = None


def mlp(outputs=3, inputs=4):
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Linear(5, outputs)).double()


def vectors(count=M, labels=None):
    labels = torch.arange(count + TESTS) % 3 if labels is None else labels
    return list(zip(torch.randn(count + TESTS, 4).double(), labels, strict=True))


def pair(rows):
    return tuple(map(torch.stack, zip(*rows, strict=True)))


def given_as(form, **more):
    return lambda: Case(mlp(), vectors(), lambda rows: form(*pair(rows)), **more)


class Net(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.double()

    def forward(self, *inputs, **named):
        return self.run(self, *inputs, **named)


class Stream(data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def shard(_):
    worker = data.get_worker_info()
    worker.dataset.items = worker.dataset.items[worker.id :: worker.num_workers]


class WorkersOnly(Stream):
    def __iter__(self):
        worker = data.get_worker_info()
        return iter(self.items[worker.id :: worker.num_workers])


class Opened(data.Dataset):
    """As one that opens its file in each worker."""

    def __init__(self, items):
        self.closed = items

    def __len__(self):
        return len(self.closed)

    def __getitem__(self, row):
        return self.items[row]


def open_in_worker(_):
    data.get_worker_info().dataset.items = data.get_worker_info().dataset.closed


def items(x, y):
    return list(zip(x, y, strict=True))


def shuffled_batches(x, y):
    batches = torch.arange(len(y)).flip(0).split(5)
    return DataLoader(TensorDataset(x, y), batch_sampler=[batch.tolist() for batch in batches])


def table(x, y):
    frame = pd.DataFrame(x.numpy(), columns=list("abcd"), index=range(len(y), 0, -1)).astype({"d": bool})
    return frame[list("abcd" if len(y) == M else "dcab")], pd.Series(y.numpy(), frame.index)


def with_a_bool_column():
    rows = [(torch.cat([x[:3], (x[3:] > 0).double()]), y) for x, y in vectors()]
    return Case(mlp(), rows, lambda rows: table(*pair(rows)))


def counts():
    return Case(
        mlp(), [(x.mul(3).round(), y) for x, y in vectors()], lambda rows: [p.int().numpy() for p in pair(rows)]
    )


NAMES = ("ant", "bee", "wasp")


def named(form, names=NAMES, **options):
    return given_as(lambda x, y: form(x, [names[label] for label in y]), names=names, options=options)


FORMS = {
    "a stream that can be read once": given_as(lambda x, y: Stream(zip(x, y, strict=True))),
    "a stream sharded by worker_init_fn": given_as(
        lambda x, y: DataLoader(Stream(items(x, y)), 2, num_workers=2, worker_init_fn=shard)
    ),
    "a stream that needs a worker": given_as(lambda x, y: DataLoader(WorkersOnly(items(x, y)), 2, num_workers=2)),
    "a stream of batches": given_as(lambda x, y: DataLoader(Stream(items(x.split(5), y.split(5))), None)),
    "a data set opened in its workers": given_as(
        lambda x, y: DataLoader(Opened(items(x, y)), 3, True, num_workers=1, worker_init_fn=open_in_worker)
    ),
    "a batch sampler that takes each row once": given_as(shuffled_batches),
    "a collate function that squeezes": given_as(
        lambda x, y: DataLoader(items(x, y), 5, collate_fn=lambda b: [p.squeeze() for p in pair(b)])
    ),
    "a list of examples": given_as(items),
    "examples that are lists of numbers": given_as(
        lambda x, y: DataLoader(items([list(row) for row in x.numpy()], y.tolist()))
    ),
    "a mapping": given_as(lambda x, y: {"input": x, "label": y}),
    **{
        f"scipy {kind}": given_as(lambda x, y, kind=kind: (getattr(scipy.sparse, kind)(x.numpy()), y))
        for kind in ("csr_matrix", "coo_array", "csc_array")
    },
    "sparse torch": given_as(lambda x, y: (x.to_sparse(), y)),
    "big-endian": given_as(lambda x, y: (x.numpy().astype(">f8"), y.numpy().astype(">i4"))),
    "one-hot labels": given_as(lambda x, y: (x, functional.one_hot(y, 3))),
    "a table with a bool column, in another order for test": with_a_bool_column,
    "whole-number features": counts,
    "names in a list": named(lambda x, y: (x, y)),
    "names as bytes": named(lambda x, y: (x, np.array(y, "S"))),
    "names in a Series": named(lambda x, y: (x, pd.Series(y))),
    "names in a loader": named(lambda x, y: DataLoader(items(x, y), 4, shuffle=True)),
    "names in the order of class_names": named(lambda x, y: (x, y), NAMES[::-1], class_names=NAMES[::-1]),
    "names in a category's order": named(lambda x, y: (x, pd.Series(pd.Categorical(y, NAMES[::-1]))), NAMES[::-1]),
}


def two_inputs(form):
    def build():
        model = Net(
            lambda m, a, b: m.out((m.left(a) + m.right(b)).tanh()),
            left=nn.Linear(4, 5),
            right=nn.Embedding(4, 5),
            out=nn.Linear(5, 3),
        )
        rows = [((x, torch.randint(4, ())), y) for x, y in vectors()]

        def give(rows):
            return form(*pair([inputs for inputs, _ in rows]), torch.stack([label for _, label in rows]))

        return Case(model, rows, give, outputs=lambda model, x: model(x[0][None], x[1][None]), head="out")

    return build


def sequences(count=M):
    return [
        (torch.randint(1, 9, (int(torch.randint(2, 7, ())),)), torch.tensor(row % 3)) for row in range(count + TESTS)
    ]


def pad(batch, **options):
    tokens, labels = zip(*batch, strict=True)
    return rnn.pad_sequence(tokens, **options), torch.tensor([len(row) for row in tokens]), torch.stack(labels)


def sort_and_pad(batch):
    batch.sort(key=lambda item: -len(item[0]))
    return pad(batch, batch_first=True)


def recurrent(run, give, outputs, count=M, **more):
    def build():
        model = Net(run, embed=nn.Embedding(9, 3), rnn=nn.GRU(3, 4, batch_first=True), out=nn.Linear(4, 3))
        return Case(model, sequences(count), give, outputs=outputs, head="out", **more)

    return build


def packing(m, tokens, lengths):
    return m.out(m.rnn(rnn.pack_padded_sequence(m.embed(tokens), lengths, batch_first=True))[1][0])


def unmasked(m, tokens):
    return m.out(m.rnn(m.embed(tokens))[0][:, -1])


def with_length(model, x):
    return model(x[None], torch.tensor([len(x)]))


def loader(collate):
    return lambda rows: DataLoader(rows, 4, shuffle=True, collate_fn=collate)


def pack(batch):
    return [rnn.pack_sequence([x for x, _ in batch], enforce_sorted=False)], torch.stack([y for _, y in batch])


def over_positions():
    model = Net(
        lambda m, x: m.out(m.inner(m.embed(x)).tanh()).mean(1),
        embed=nn.Embedding(9, 3),
        inner=nn.Linear(3, 4),
        out=nn.Linear(4, 3),
    )
    return Case(model, sequences(), lambda rows: rows, head="out")


SEVERAL_INPUTS = {
    "(a, b, y)": two_inputs(lambda a, b, y: (a, b, y)),
    "((a, b), y)": two_inputs(lambda a, b, y: ((a, b), y)),
    "a loader of (a, b, y)": two_inputs(lambda *parts: DataLoader(TensorDataset(*parts), 5)),
    "a loader of ((a, b), y)": two_inputs(lambda a, b, y: DataLoader(items(items(a, b), y), 5)),
    "({b, a}, y)": two_inputs(lambda a, b, y: ({"b": b, "a": a}, y)),
    "a collate function that sorts by length, 136 rows": recurrent(packing, loader(sort_and_pad), with_length, 136),
    "time first": recurrent(
        lambda m, x, n: packing(m, x.T, n),
        loader(lambda b: pad(sorted(b, key=lambda i: -len(i[0])))),
        lambda model, x: model(x[:, None], torch.tensor([len(x)])),
    ),
    "packed sequences": recurrent(
        lambda m, p: m.out(m.rnn(p._replace(data=m.embed(p.data)))[1][0]),
        loader(pack),
        lambda model, x: model(rnn.pack_sequence([x])),
    ),
    "a pair of lists of many lengths": recurrent(
        unmasked, lambda rows: tuple(map(list, zip(*rows, strict=True))), Case.outputs
    ),
    "padding that the model reads": recurrent(
        unmasked, loader(lambda b: pad(b, batch_first=True)[::2]), Case.outputs, warns="padding that has no mask"
    ),
    "logits averaged over positions": over_positions,
}


def pad_tokens(features):
    labels = torch.tensor([feature.pop("label") for feature in features])
    tokens = rnn.pad_sequence([torch.tensor(feature["input_ids"]) for feature in features], batch_first=True)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": labels}


def text(family, head, form="padded", adapt=False):
    def build():
        import peft
        import transformers

        sizes = {"vocab_size": 9, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
        sizes |= {"intermediate_size": 6, "max_position_embeddings": 8, "num_labels": 3, "initializer_range": 0.5}
        sizes |= dict.fromkeys(
            ["hidden_dropout_prob", "attention_probs_dropout_prob", "resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0
        )
        config = transformers.AutoConfig.for_model(family, **sizes, bos_token_id=1, eos_token_id=2)
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        if adapt:
            model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False))

        def give(rows):
            features = [{"input_ids": x.tolist(), "label": int(y)} for x, y in rows]
            return (
                DataLoader(features, 4, collate_fn=pad_tokens)
                if form == "loader"
                else transformers.BatchEncoding(pad_tokens(features))
            )

        return Case(
            model.double(), sequences(), give, outputs=lambda model, x: model(input_ids=x[None]).logits, head=head
        )

    return build


HUGGING_FACE = {
    "BERT, padded, with its mask": text("bert", "classifier"),
    "BERT, padded batch by batch": text("bert", "classifier", "loader"),
    "BERT with LoRA": text("bert", "base_model.model.classifier.modules_to_save.default", "loader", adapt=True),
    "GPT-2, which pools its logits": text("gpt2", "score"),
}


def wrapped(wrap):
    def build():
        plain, twin = mlp(), mlp()
        twin.load_state_dict(plain.state_dict())
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated scripts, which people still have
            return Case(plain, vectors(), pair, model=wrap(twin))

    return build


def with_attribute(make):
    def wrap(model):
        model.kept = make(model)
        return model

    return wrapped(wrap)


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def reparametrised():
    model = mlp()
    parametrizations.weight_norm(model[0])
    return Case(model, vectors(), pair)


def ending(after, **more):
    return lambda: Case(Net(lambda m, x: after(m.body(x)), body=mlp()), vectors(), pair, head="body.2", **more)


def nll(outputs, label):
    return functional.nll_loss(outputs, label[None])


MODELS = {
    "scripted": wrapped(torch.jit.script),
    "traced": wrapped(lambda model: torch.jit.trace(model, torch.zeros(2, 4).double())),
    "a scripted body": wrapped(lambda model: nn.Sequential(torch.jit.script(model[:2]), model[2])),
    "compiled": wrapped(partial(torch.compile, backend="eager")),
    "a compiled layer": wrapped(lambda model: nn.Sequential(torch.compile(model[:2], backend="eager"), model[2])),
    "a compiled forward": wrapped(compiled_forward),
    "DataParallel": wrapped(lambda model: nn.DataParallel(model) if not torch.cuda.is_available() else model),
    "holding a lock": with_attribute(lambda _: threading.Lock()),
    "holding a Python module": with_attribute(lambda _: torch),
    "holding activations": with_attribute(lambda model: {"last": [model(torch.ones(1, 4).double())]}),
    "weight_norm": reparametrised,
    "log_softmax": ending(lambda logits: logits.log_softmax(1)),
    "log_softmax with NLLLoss": ending(
        partial(functional.log_softmax, dim=1), loss=nll, options={"loss": nn.NLLLoss()}
    ),
    "a temperature": ending(lambda logits: logits / 0.4),
    "a temperature, then log_softmax": ending(lambda logits: (logits * 3).log_softmax(-1)),
    "softmax by hand": ending(
        lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True),
        loss=lambda shares, label: nll(shares.log(), label),
        last_layer_refusal="softmax.*sgd_step",
    ),
    "an offset": ending(lambda logits: logits + torch.arange(3), last_layer_refusal="offset.*sgd_step"),
}

WEIGHTS = torch.tensor([0.5, 2.0, 5.0]).double()


def with_loss(given, meaning, labels=lambda: None, **more):
    return lambda: Case(
        mlp(), vectors(labels=labels()), pair, loss=lambda f, y: meaning(f, y[None]), options={"loss": given}, **more
    )


def multi_hot():
    return (torch.rand(M + TESTS, 3) < 0.5).double()


def targets():
    return torch.randn(M + TESTS, 3).double()


summed, bce = partial(functional.cross_entropy, reduction="sum"), functional.binary_cross_entropy_with_logits
LOSSES = {
    "CrossEntropyLoss": with_loss(nn.CrossEntropyLoss(), summed),
    "class weights": with_loss(nn.CrossEntropyLoss(WEIGHTS.float()), partial(summed, weight=WEIGHTS)),
    "weights and smoothing": with_loss(
        nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.2), partial(summed, weight=WEIGHTS, label_smoothing=0.2)
    ),
    "an ignored class": with_loss(nn.CrossEntropyLoss(ignore_index=1), partial(summed, ignore_index=1)),
    "soft labels": with_loss("cross_entropy", summed, lambda: targets().softmax(1)),
    "class weights in a lambda": with_loss(
        lambda f, y: functional.cross_entropy(f, y, weight=WEIGHTS),
        partial(summed, weight=WEIGHTS),
        last_layer_refusal="nn.CrossEntropyLoss.*sgd_step",
    ),
    "class weights that cancel": with_loss(
        lambda f, y: summed(f, y, weight=WEIGHTS) / WEIGHTS[y].sum(),
        summed,
        warns="they cancel",
        last_layer_refusal="second derivative",
    ),
    "multi-hot labels": with_loss("binary", partial(bce, reduction="sum"), multi_hot),
    "BCEWithLogitsLoss": with_loss(nn.BCEWithLogitsLoss(), bce, multi_hot),
    "BCEWithLogitsLoss, weighted and summed": with_loss(
        nn.BCEWithLogitsLoss(WEIGHTS.flip(0), pos_weight=WEIGHTS, reduction="sum"),
        partial(bce, weight=WEIGHTS.flip(0), pos_weight=WEIGHTS, reduction="sum"),
        multi_hot,
    ),
    "MSELoss": with_loss(nn.MSELoss(), functional.mse_loss, targets),
    "squared": with_loss("squared", partial(functional.mse_loss, reduction="sum"), targets),
    "HuberLoss": with_loss(nn.HuberLoss(), functional.huber_loss, targets, last_layer_refusal="HuberLoss.*sgd_step"),
}

CASES = FORMS | SEVERAL_INPUTS | HUGGING_FACE | MODELS | LOSSES
