"""Word lists. `PARTICLES`, `SHORT_VERBS` and `IRREGULAR` shape stored terms."""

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
    still yet already anymore really actually anyway currently usually maybe even
    아직 아직도 여전히 이제 그냥 정말 진짜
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
    need help like good way time one according regarding besides specific particular item consider
    mean happen involve express refer"""
)
"""Words that more often frame a question than name its subject."""

CHATTER: Final = _words(
    """good morning afternoon evening night day today tomorrow weekend see later soon talk chat meet
    welcome cheers appreciate thx ty np kk help helpful lot ton bunch really got get understand
    understood make sense work fine well right correct exactly true agree indeed totally definitely
    absolutely wonderful amazing excellent fantastic lovely brilliant interesting funny fun glad
    happy love like sorry apologies oops bad worry problem never mind nevermind nothing go going
    ahead continue proceed next keep try retry stop wait hold moment second question quick one ask
    hope take care new year luck back still anyway actually maybe guess think know look seem sound
    clear noted gotcha k um uh ah yay nah im thats let's everything way need feel friend"""
)
"""A sentence of only these and common words is small talk."""

EVERYDAY: Final = _words(
    """write read explain suggest recommend show find start begin end finish put come bring turn set
    add change create prepare follow check pick choose list give tell say want use time week month
    hour minute first two three few little big small long short easy hard simple best better
    different able possible idea example detail tip advice option step part point people someone
    stuff bit usually often always sometimes already even though however instead without around
    tonight unrelated mean call
    accept account action active actual allow almost alone along amount answer apply approach area
    available avoid away base basic become believe benefit better bring build case cause certain
    chance close common compare complete concern confirm consider contain count course cover current
    cut deal decide decision depend difference direct due early easily effect end enough entire
    especially everyone everything exact expect experience face fact fair fall far fast fill final
    fit five fix form forward four free full future general group grow half hand handle happen head
    hear high hit however important improve include increase information inside interest involve
    issue item join kind large late lead learn least leave less level life line list little lose low
    main manage matter message method middle miss move name near necessary normal note notice number
    offer often old open order original otherwise overall page pass past perhaps person piece place
    plan play possibly power prefer present pretty probably process provide purpose quickly quite
    rather reach ready real reason receive remain remove replace request require rest result return
    rule run save second send sense serious service several share side similar simply since single
    situation size slow somehow somewhere sorry special specific stand state stay story strong
    subject support suppose switch system term third though thought throw together total toward
    understand unfortunately update upcoming usual value various version view whatever whole wish
    within wonder word world worth wrong yet"""
)
"""Words that turn up whatever the subject."""

WIDESPREAD: Final = _words(
    """access adjust air arrange arrive assist assistance attach attempt attention balance bar base
    beat black block blue board body book box break bright build business busy button buy cancel
    card carry catch center chain charge cheap class clean click cold collect column comment connect
    content control convert copy cost credit cross cup customer dark data date deep delete design
    develop difficult display divide document double draft draw drop earth edge edit element email
    empty energy enjoy enter equal error event exist extra fail feature field figure file fire
    floor fly focus force format fresh front function gift green ground guide hang heavy history
    hole hot human image input key land letter light limit link load local lock log machine major
    mark market match material measure member mention minor mistake mix model modify moment nature
    object office output pack paper paragraph path pattern pay payment perform period picture poem
    position post press price print process product profile program project proper public pull push
    quality raise range rate record red reduce refer reflect release repeat reply report respond
    response review rise role roll room round row safe scale search season seat section select
    sentence separate shape sign site sky soft solve source space speak speed spend split spot
    square stage standard star status step stick store straight string structure style summary
    table task team test text title tool top topic touch track train transfer translate treat
    trip trouble turn upgrade user voice wall watch water wave white wide win window yellow
    monday tuesday wednesday thursday friday saturday sunday
    가격 거리 경험 계획 공간 기능 기간 날짜 느낌 단어 마음 메일 문장 물건 방식 변경 사진 상품 서비스
    선택 설정 세계 순서 시설 신청 여행 역사 예정 위치 의미 자료 장소 저녁 점심 정책 제품 조건 종류
    주변 지역 처음 추가 취소 친구 파일 표현 하루 형식 확인 환경 효과"""
)
"""Words that can name a subject, but so many that one of them in common shows nothing."""

KOREAN_CHATTER: Final = _words(
    """하이 헬로 바이 여기까지 모르 몰라 그만 그렇게 할게 말인지
    안녕 반가 반갑 고마 고맙 감사 땡큐 수고 고생 미안 죄송 괜찮 좋 알겠 알았 알 이해 도움
    도와 질문 궁금 계속 다시 아침 하루 밤 주말 오늘 내일 보내 지내 기분 정말 진짜 너무 아주 많
    잘 자 재밌 재미 웃기 맞 그렇 그래 그럼 그러 아니 아뇨 네 넵 예 응 오 와 우와 음 아 오케이
    최고 대박 멋지 멋져 훌륭 완벽 덕분 부탁 드려 드립 잠깐 잠시 또 더 하나 다음 이만 나중 뵙 봐
    봬 하 해 했 주 줘 되 돼 됐 있 없 새해 복 받 화이팅 파이팅 편안 즐거 많이 어때 어떤가 줄래
    줄"""
)
"""Stems, which take any ending."""

KOREAN_EVERYDAY: Final = _words(
    """추천 설명 정리 작성 요약 알려 말 얘기 이야기 생각 방법 준비 시작 끝 끝내 확인 사용 필요
    가능 고려 관한 관해 대한 대해 위한 위해 때문 때 경우 정도 같 다른 이런 그런 이번 지금 요즘
    조금 가지 쓰 써 쓸 만들 찾 골라 싶 볼 할 한 두 세 번 중 등 안 못 않 사람 시간 간단 자세 쉽
    가는 가야 갈 갔 오는 왔 아직 여전히 이제 그냥 매우 가장 제일 모두 모든 항상 자주 자꾸 바로
    먼저 이미 거의 특히 역시 함께 같이 따로 다만 하지만 그래서 또는 이유 원인 차이 문제 내용 결과
    과정 부분 사실 이상 이하 이후 이전 동안 사이 정보 상황 상태 관련 이용 제공 진행 중요 일반 전체
    기본 이름 바꾸 바꿔 나오 나와 생기 보이 많은 좋은 새로 오래 짧 길 크 작 높 낮 곳 점 분 일 후 전
    앞 뒤 위"""
)

PARTICLES: Final = _words(
    """은 는 이 가 을 를 의 에 도 만 과 와 로 랑 으로 에서 에게 한테 께서 부터 까지
    보다 처럼 이랑 하고 이나 에는 에도 에서는 에서도 으로는 로는 에게는 이야 예요 이에요
    입니다 이다 이라고 라고 인가요 이었지 였지"""
)

SHORT_VERBS: Final = frozenset(
    "가갈갖같갚걷걸굽긁길깊깎깨꺾꼽꾸끄끊끌끓끼나날남낫낮낳내넓넘넣놀높놓눕늙늦닦닫달닮담닿덥덮돌돕"
    "되두듣들따떠떨뛰뜨뜯막많말맑맞맡매맵먹멀메몰묵묶묻물믿밀받밝밟배뱉벌벗베보볶불붓붙빌빨빼뽑사"
    "살삶서섞세속쉬쉽신싣싫심싶싸쌓썰쏘쓰씹씻안앉않알앓얇얻얼없열오옮울웃읽잃입있잊자작잡적젊접젓좁"
    "졸좋주죽줄줍지짓짜짧찌찍찢차참찾추춥치캐켜크타트파팔펴풀피하"
)
"""The stems of one syllable that Korean verbs and adjectives have."""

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
