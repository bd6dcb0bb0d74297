"""Word lists. `PARTICLES` and `IRREGULAR` shape stored terms; the rest weigh a query's words."""

from typing import Final


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


COMMON: Final = _words(
    """a about above after again all also am an and another any anything are aren't as at be because
    been before being between both but by can can't could couldn't did didn't do does doesn't doing
    don't done down during each either else ever for from had has hasn't have haven't having he her
    here hers herself him himself his how i i'd i'll i'm i've if in into is isn't it its itself just
    let many may me might more most much must my myself no nor not now of off on once only onto or
    other our ours out over own same shall she should so some something such than that the their
    theirs them themselves then there these they they're this those through to too under until up us
    very was wasn't we we're we've were what when where whether which while who whom whose why will
    with won't would you you'd you'll you're you've your yours yourself
    hello hey hi ok okay please thank thanks yeah yes yep nope sure sounds great nice cool awesome
    perfect alright bye goodbye haha lol wow oh hmm
    나 내 내가 나는 난 나의 저 제 제가 저는 저의 너 네 네가 니가 우리 그 이 그거 이거
    저거 그게 것 거 게 수 좀 뭐 뭘 뭐야 뭐지 뭐였지 뭐예요 뭔가요 뭐라고 무엇 무슨 어느
    어떤 어디 어디야 어디지 어디였지 언제 언제야 언제지 언제였지 누구 누가 누구야 왜 어떻게
    어때 얼마 얼마나 몇 그리고 그런데 근데 혹시 했지 했어 했나요 했더라 있어 있나요 알려줘
    알려주세요 말해줘 해줘 주세요 안녕 안녕하세요 고마워 고마워요 감사합니다 응 좋아요 알겠어
    알겠어요 알겠습니다 그래"""
)
"""Words that say nothing of a query's subject."""

FRAMING: Final = _words(
    """ask tell say mention talk discuss describe remember recall remind know think kind type sort
    thing likely earlier previous previously recent recently last ago get go make give take use want
    need help like good way time one"""
)
"""Words that more often frame a question than name its subject."""

PARTICLES: Final = _words(
    """은 는 이 가 을 를 의 에 도 만 과 와 로 랑 으로 에서 에게 한테 께서 부터 까지
    보다 처럼 이랑 하고 이나 에는 에도 에서는 에서도 으로는 로는 에게는 이야 예요 이에요
    입니다 이다 이라고 라고 인가요 이었지 였지"""
)

ENDINGS: Final = _words(
    """다 고 지 어 아 요 니 나 까 게 던 면 어요 아요 나요 지요 는다 는지 는데 니까 을까 을까요 을래
    으면 었어 았어 었지 았지 었나요 았나요 었어요 았어요 습니다"""
)
"""What follows the stem of a Korean verb."""

IRREGULAR: Final = {
    form: forms.split()[0]
    for forms in """become became, begin began begun, break broke broken, bring brought,
    build built, buy bought, catch caught, child children, choose chose chosen, come came,
    draw drew drawn, drink drank, drive drove driven, eat ate eaten, fall fell fallen, feed fed,
    feel felt, fight fought, find found, fly flew flown, foot feet, forget forgot forgotten,
    get got gotten, give gave given, go went gone goes, grow grew grown, hear heard, hold held,
    keep kept, know knew known, lend lent, lose lost, make made, man men, mean meant, meet met,
    mouse mice, pay paid, ride rode ridden, run ran, say said, see saw seen, sell sold, send sent,
    sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood,
    steal stole stolen, swim swam, take took taken, teach taught, tell told, think thought,
    throw threw thrown, tooth teeth, understand understood, wake woke, wear wore worn, win won,
    woman women, write wrote written""".split(",")  # noqa: SIM905
    for form in forms.split()[1:]
}
