"""URLs, and what of one may be stored."""

import os
import re
from hashlib import blake2b
from urllib.parse import unquote

_URL = re.compile(r"([A-Za-z][\w+.-]*://)(?:[^/?#]*@)?([^?#]*)\??([^#]*)")
# Parameters that say who asks: those of S3, CloudFront, Google, Azure and others.
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|response-.*|awsaccesskeyid|googleaccessid|key-pair-id|expires|policy|a-userid"
    r"|(access_|auth_|__)?token(__)?|api_?key|authz?|jwt|sig(nature)?|s[veprti]|s[rp]t|spr|ss|sip|sk[a-z]+",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"(versionid|generation|snapshot)=.*|(download|raw|dl|alt)(=\w{0,5})?", re.IGNORECASE)
_DIGEST = "sds-query="
_GIVEN = "SDS_URL_"
_MOST_GIVEN = 500  # the environment has a limit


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
    given = [
        each for each in query.split("&") if each and not _SIGNING.fullmatch(unquote(each.split("=")[0]))
    ]
    kept = [each for each in given if _HARMLESS.fullmatch(each) or each.startswith(_DIGEST)]
    if others := sorted(each for each in given if each not in kept):
        kept.append(_DIGEST + blake2b(repr(others).encode(), digest_size=8).hexdigest())
    return scheme + place + "?" * bool(kept) + "&".join(kept)


def lacks_its_query(public: str) -> bool:
    return _DIGEST in public.partition("?")[2]


def is_glob(url: str) -> bool:
    """A question mark begins a query."""
    return any(mark in url.partition("?")[0].removeprefix(host_of(url)) for mark in "*[")


def _variable_of(public: str) -> str:
    return _GIVEN + blake2b(os.fsencode(public), digest_size=8).hexdigest()


def note_given(url: str) -> str:
    """Returns its public form. The rest stays in the environment, where jobs find it and no file has it."""
    if (public := public_url(url)) != url:
        for name in [name for name in os.environ if name.startswith(_GIVEN)][:-_MOST_GIVEN]:
            del os.environ[name]
        os.environ[_variable_of(public)] = url
    return public


def given_url(public: str) -> str:
    return os.environ.get(_variable_of(public), public)
