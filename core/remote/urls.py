"""URLs, and what of one may be stored."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from sds.core.errors import SdsError

_URL = re.compile(r"([A-Za-z][\w+.-]*://)(?:[^/?#]*@)?([^?#]*)\??([^#]*)")
# What says who asks. Some of the names by which S3, CloudFront, Google and Azure sign a URL could mean
# anything elsewhere, and a token may be all that tells a script which file to send.
_SIGNATURE = re.compile(r"(x-(amz|goog|oss)-)?signature|sig", re.IGNORECASE)
_BESIDE_SIGNATURE = re.compile(
    r"x-(amz|goog|oss)-.*|response-.*|awsaccesskeyid|googleaccessid|key-pair-id|expires|policy|a-userid"
    r"|s[veprtis]|s[rp]t|spr|sip|sk([ot]id|[tesv])|rsc[cdelt]",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"x-amz-.*|(access_|auth_|__)?token(__)?|api_?key|authz?|jwt", re.IGNORECASE)
_NAMES_A_FILE = re.compile(r"/[^/]*\.(?!(php|cgi|as[hp]x?|jsp|do|action|p[ly])$)\w+$", re.IGNORECASE)
_HARMLESS = re.compile(r"(versionid|generation|snapshot)=.*|(download|raw|dl|alt)(=\w{0,5})?", re.IGNORECASE)
_DIGEST = "sds-query="
_GIVEN = "SDS_URL_"
_MOST_GIVEN = 500  # the environment has a limit


def _digest_of(data: bytes) -> str:
    from hashlib import blake2b  # takes a command 5 ms, and few URLs need it

    return blake2b(data, digest_size=8).hexdigest()


def is_url(path: str | bytes) -> bool:
    """The path of a local source is absolute, so it never looks like one."""
    return bool(_URL.match(path if isinstance(path, str) else path.decode("latin-1")))


def host_of(url: str) -> str:
    """With its scheme. For S3, that is the bucket."""
    return "/".join(public_url(url).split("?")[0].split("/")[:3])


def public_url(url: str) -> str:
    """Without a password or a signature. Other parameters may be secret too, but may also choose the object,
    so a digest stands for them.
    """
    if not (parts := _URL.match(url)):
        return url
    scheme, place, query = parts.groups()
    if not scheme.lower().startswith("http"):  # there, ? and # may be a part of the key
        return scheme + url[parts.start(2) :]
    names = {each: unquote(each.split("=")[0]) for each in query.split("&") if each}
    dropped = [_SIGNATURE, _BESIDE_SIGNATURE] * any(map(_SIGNATURE.fullmatch, names.values()))
    dropped += [_TOKEN] * bool(_NAMES_A_FILE.search(place))
    given = [each for each, name in names.items() if not any(kind.fullmatch(name) for kind in dropped)]
    kept = [each for each in given if _HARMLESS.fullmatch(each) or each.startswith(_DIGEST)]
    if others := sorted(each for each in given if each not in kept):
        kept.append(_DIGEST + _digest_of(repr(others).encode()))
    return scheme + place + "?" * bool(kept) + "&".join(kept)


def lacks_its_query(public: str) -> bool:
    return _DIGEST in public.partition("?")[2]


def is_glob(url: str) -> bool:
    """A question mark begins a query."""
    return any(mark in url.partition("?")[0].removeprefix(host_of(url)) for mark in "*[")


def _variable_of(public: str) -> str:
    return _GIVEN + _digest_of(os.fsencode(public))


@contextmanager
def giving(paths: Iterable[bytes]) -> Iterator[None]:
    """Meanwhile its whole URLs are in the environment, where jobs find them and no file has them."""
    urls = [url for url in map(os.fsdecode, paths) if public_url(url) != url]
    if len(urls) > _MOST_GIVEN:
        raise SdsError(f"{len(urls):,} signed URLs are too many for one command; the limit is {_MOST_GIVEN}")
    os.environ.update(variables := {_variable_of(public_url(url)): url for url in urls})
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)


def given_url(public: str) -> str:
    return os.environ.get(_variable_of(public), public)
