"""Random programs for xarray_runner.py, and the values that they give to xarray's keywords, as code."""

import random

CODERS = "xr.coders"
# For each keyword, the values with which SDS acts, and those that it has to leave to xarray.
DECODING = {
    "concat_characters": (["False", "{'label': False}"], ["0"]),
    "decode_cf": (["False", "True"], []),
    "decode_coords": (["False", "'all'", "'coordinates'"], []),
    "decode_timedelta": (["False", "True", f"{CODERS}.CFTimedeltaCoder('s')", "{'x': False}"], []),
    "decode_times": (
        [
            "False",
            f"{CODERS}.CFDatetimeCoder(use_cftime=True)",
            f"{CODERS}.CFDatetimeCoder(time_unit='s')",
            "{'time_ends': None, 'a': False}",
        ],
        [],
    ),
    "drop_variables": (["'b'", "['static', 'label', 'words', 'y']"], ["iter(['b'])"]),
    "mask_and_scale": (["False", "{'a': None, 'b': True}"], []),
    "use_cftime": (["True", "False", "{'time_ends': True}"], []),
    "group": (["'/'"], ["0"]),
}
COMBINING = {
    "combine": (["'by_coords'", "'nested', concat_dim='time'"], ["'other'"]),
    "concat_dim": (
        ["'member', combine='nested', join='override'", "['time'], combine='nested'", "None"],
        ["xr.DataArray([0, 1], name='m', dims='m'), combine='nested'"],
    ),
    "combine_attrs": (["'drop'", "'drop_conflicts'"], ["lambda attrs, context: attrs[-1]"]),
    "compat": (["'override', coords='minimal'", "'equals'"], []),
    "coords": (["'minimal'", "'all'", "['height']"], []),
    "data_vars": (["'minimal'", "'different'", "None", "['a']"], []),
    "join": (["'inner'", "'override'", "'outer'", "'exact'"], []),
}
OPENING = {
    "chunks": (["{'time': 1, 'y': 2, 'x': 1}", "'auto'", "-1"], ["{'y': (2, 3)}"]),
    "engine": (["'netcdf4'", "'h5netcdf'"], ["'scipy'"]),
    "backend_kwargs": ([], ["{'decode_times': False}"]),
    "chunked_array_type": ([], ["'dask'"]),
    "create_default_indexes": ([], ["False"]),
    "from_array_kwargs": ([], ["{'lock': True}"]),
    "inline_array": ([], ["True"]),
    "lock": ([], ["False"]),
}
PREPROCESSING = [
    f"watched({function}), data_vars='minimal'{more}"
    for function, more in [
        ("lambda each: each.drop_vars('label', errors='ignore')", ""),
        ("lambda each: each.rename(y='row').assign_attrs(new=1)", ", compat='equals'"),
        ("lambda each: each.isel(y=slice(3))", ", compat='broadcast_equals'"),
        ("lambda each: each.assign(twice=2 * each.b, corner=each.b[0].drop_vars('y', errors='ignore'))", ""),
        ("look_at", ", compat='no_conflicts', coords='minimal'"),
        ("with_own_tasks", ""),
        ("with_gaps", ""),
        ("look_at", ", engine='h5netcdf'"),
    ]
]
KEYWORDS = {
    "backend": DECODING | COMBINING,
    "open_dataset": DECODING | OPENING | {"cache": (["True", "False"], [])},
    "open_mfdataset": DECODING
    | COMBINING
    | OPENING
    | {
        "attrs_file": (["None"], ["os.path.abspath(min(map(str, Path().glob('*.nc'))))"]),
        "cache": ([], ["True"]),
        "errors": (["'raise'"], ["'warn'", "'ignore'"]),
        "parallel": (["True", "False"], []),
        "preprocess": (
            ["None", *PREPROCESSING],
            ["watched(lambda each: each.load())", "watched(lambda each: each.missing)", "'a word'"],
        ),
    },
}


TREES = ["open_datatree", "open_groups"]
# For lists of lists of files.
NESTINGS = [
    f"combine='nested', concat_dim={dims}, join={join!r}"
    for dims, join in [
        (["member", "time"], "override"),
        (["time", "member"], "override"),
        (["time", "member"], "outer"),
        (["member", "run"], "override"),
        ([None, "time"], "outer"),
        (["time", "y"], "override"),
    ]
]


def opening(way, name, paths, arguments):
    """`paths` and `arguments` are code."""
    if way == "backend":
        return f"keep_backend({name!r}, {', '.join([paths, *arguments])})"
    if way in TREES:
        return f"keep_tree({name!r}, xr.{way}({', '.join([paths, *arguments])}), '/')"
    if way == "group":
        return f"keep({name!r}, xr.open_dataset({', '.join([paths, *arguments])}))"
    if way == "open_dataset" and not any(each.startswith("chunks=") for each in arguments):
        arguments = [*arguments, "chunks={'y': 1, 'x': 1}"]
    return f"keep({name!r}, xr.{way}({', '.join([paths, *arguments])}))"


class Programs:
    """The runs of one case. They open the files in a few ways, again and again, so that records are used."""

    def __init__(self, seed, files, is_scattered, has_no_order):
        self._random, self._files, self._is_scattered = random.Random(seed), files, is_scattered
        self._has_no_order = has_no_order  # by its coordinates
        self._cache = self._random.choice([128, 128, 128, 1, 2, 3])
        # The backend does not promise to open files in xarray's order while it compares them.
        weights = [6, 2 * (self._cache == 128), 1, 2, 0.5, 0.5]
        ways = self._random.choices(
            ["open_mfdataset", "backend", "open_dataset", "group", *TREES], weights, k=2
        )
        self._openings = {name: (way, self._opening(way, name)) for name, way in zip("pq", ways, strict=True)}

    def _opening(self, way, name):
        is_archive, keywords = (
            way in ("open_mfdataset", "backend"),
            KEYWORDS.get(way, KEYWORDS["open_dataset"]),
        )
        chosen = self._random.sample(sorted(keywords), self._random.randrange(4))
        arguments = ["group='/'"] * (way == "group")
        if is_nested := is_archive and self._random.random() < 0.25:
            arguments.append(self._random.choice(NESTINGS))
        elif self._has_no_order and is_archive:
            arguments.append("combine='nested', concat_dim='time', join='override'")
        if way == "open_mfdataset" and self._random.random() < 0.25:
            chosen.insert(0, "preprocess")
        if way in TREES or (way != "backend" and self._random.random() < 0.25):
            arguments.append("engine='h5netcdf'")
        for keyword in chosen:
            served, left = keywords[keyword]
            values = served if self._random.random() < 0.9 else left
            given = f"{keyword}={self._random.choice(values)}" if values else ""
            is_repeated = any(f"{word}=" in given and f"{word}=" in str(arguments) for word in keywords)
            is_ordered = not (self._cache < 128 and keyword == "parallel")
            if given and is_ordered and not is_repeated:
                arguments.append(given)
        some = self._random.sample(self._files, self._random.randint(1, len(self._files)))
        paths = self._random.choice(
            [repr("*.nc"), repr("*.nc"), repr(self._files), f"tuple(map(Path, {some}))"]
        )
        if is_nested:
            width, files = self._random.randint(1, 3), self._files * self._random.choice([1, 1, 2])
            starts = range(0, max(1, len(files) - width + 1), width)
            paths = repr([files[start : start + width] for start in starts])
        return opening(way, name, paths if is_archive else repr(some[0]), arguments)

    def _reading(self, name):
        seed = self._random.randrange(1000)
        # Which files a read of many leaves in a small cache depends on dask's order.
        if self._cache < 128 or self._random.random() < 0.2:
            return f"read_step({name!r}, {seed})"
        # xarray has loaded what it compared, and dask opens a file even for an empty selection.
        if self._openings[name][0] == "backend":
            return f"read({name!r}, None, 'a')"
        only = self._random.choice([None, None, "a", "b"])
        return f"read({name!r}, {self._random.choice([None, seed])}, {only!r})"

    def _change(self):
        """Of a file, by this process or by another."""
        choice, path = self._random.choice, self._random.choice(self._files)
        if self._is_scattered:
            return ["close_all()", "edit_outside()"]
        variable = choice(["a", "a", "a", "b", "height", "lat2d", "label", "time_ends", "y"])
        library, closes = choice(["netCDF4", "netCDF4", "h5py"]), choice([True, False])
        edit = f"edit({path!r}, {variable!r}, {library!r}, {closes})"
        truncate = choice([f"netCDF4.Dataset({path!r}, 'w').close()", f"h5py.File({path!r}, 'w').close()"])
        classic = f"Path({path!r}).read_bytes()[:3] == b'CDF' and close_all()"
        return choice(
            [
                [edit, classic],
                [edit, classic],
                [edit, classic],
                [f"elsewhere({edit!r})", classic],
                [
                    choice([truncate, f"elsewhere({truncate!r})"]),
                    "close_all()",
                    "files_here()",
                    f"replace({path!r})",
                ],
                [f"os.remove({path!r})"],
                [f"os.rename({path!r}, 'moved.old')"],
                [f"replace({path!r})"],
                [f"replace({path!r})"],
            ]
        )

    def _saving(self, name):
        path = self._random.choice([*self._files, "output.new"])
        whole = self._cache == 128 and self._openings[name][0] != "backend" and self._random.random() < 0.5
        part = f"datasets[{name!r}]" if whole else f"step(datasets[{name!r}], {self._random.randrange(9)})"
        return [f"save({part}, {path!r})"]

    def _steps(self):
        name = self._random.choice("ppq")
        again = self._openings[name][1]
        unflushed = f"edit({self._random.choice(self._files)!r}, 'a', close=False)"
        kinds = [
            (5, lambda: [again, self._reading(name)]),
            (2, lambda: [again]),
            (4, lambda: [self._reading(name)]),
            (6, self._change),
            (2, lambda: ["close_all()", unflushed, *self._random.choice([[], [again]]), self._reading(name)]),
            (1.5, lambda: self._saving(name)),
            (2, lambda: [f"close({name!r})"]),
            (1, lambda: [f"datasets.pop({name!r}) is None"]),
            (1, lambda: ["close_writers()", "elsewhere('close_writers()')"]),
            (0.5, lambda: [f"datasets.update({name}=datasets[{name!r}][['a']])"]),
            (0.5, lambda: [f"datasets.update({name}=pickle.loads(pickle.dumps(datasets[{name!r}])))"]),
            (0.5 * (self._cache == 128), lambda: [f"spoil({name!r})", self._reading(name)]),
        ]
        weights, makers = zip(*kinds, strict=True)
        return self._random.choices(makers, weights)[0]()

    def run(self, steps):
        lines = [f"xr.set_options(file_cache_maxsize={self._cache}) is None", self._openings["p"][1]]
        for _ in range(steps):
            lines += self._steps()
        return [*lines, self._reading("p"), "close_all()", "close_writers()", "elsewhere('close_writers()')"]

    def between(self):
        return [*(self._change() if self._random.random() < 0.5 else []), "close_writers()"]
