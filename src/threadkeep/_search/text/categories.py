"""Everyday categories and their members, so that "pets" finds "cat". They shape stored terms.

Each line has the words that name a category, a colon, and words for what falls under it. A word
with "?" only calls for the category, as "dinner" does for a diet. A word with a more common meaning
elsewhere, such as "bass" or "배", is left out.
"""

from typing import Final

_LINES: Final = """
pet animal 반려동물 애완동물 동물: dog puppy pup cat kitten kitty hamster rabbit bunny parrot turtle
  tortoise snake lizard gecko goldfish ferret horse pony 강아지 반려견 고양이 반려묘 햄스터 토끼
  앵무새 거북이 금붕어 도마뱀;
dog puppy pup 강아지 반려견: retriever labrador poodle beagle terrier bulldog husky corgi dachshund
  chihuahua 푸들 말티즈 리트리버 진돗개 시바견 비숑;
cat kitten kitty 고양이 반려묘 냥이:;
family relative 가족 식구 친척: mother mom mum father dad parent sister brother sibling son daughter
  kid child children wife husband grandma grandmother grandpa grandfather aunt uncle cousin niece
  nephew 엄마 어머니 아빠 아버지 부모님 언니 누나 오빠 동생 여동생 남동생 아들 딸 아내 남편 할머니
  할아버지 이모 고모 삼촌 사촌 조카;
child children kid 아이 자녀 애들: son daughter baby toddler 아들 딸 아기 첫째 둘째 막내;
parent 부모 부모님: mother mom mum father dad 엄마 어머니 아빠 아버지;
mother mom mum 엄마 어머니:;
father dad 아빠 아버지:;
grandmother grandma 할머니:;
grandfather grandpa 할아버지:;
sibling 형제 남매: sister brother 언니 누나 오빠 동생 여동생 남동생;
wife 아내 와이프:;
husband hubby 남편 신랑:;
partner spouse relationship married 배우자 애인: wife husband girlfriend boyfriend fiance fiancee
  wedding divorce breakup 아내 와이프 남편 여자친구 남자친구 여친 남친 결혼 이혼;
friend buddy pal 친구:;
colleague coworker 동료: teammate boss 팀원 상사 팀장;
job career profession occupation employer 직업 직장: engineer developer programmer designer teacher
  nurse lawyer accountant manager analyst researcher chef writer counselor consultant hired intern
  internship promotion salary 회사 개발자 디자이너 교사 간호사 변호사 회계사 연구원 공무원 취업 이직
  입사 퇴사 승진;
education degree 학력 전공: school college university graduate diploma phd bachelor study
  대학 대학교 대학원 졸업 학과;
sport 스포츠: soccer football basketball baseball tennis golf volleyball hockey rugby cricket
  badminton swimming skiing snowboarding surfing skating boxing cycling climbing marathon
  축구 농구 야구 테니스 골프 배구 배드민턴 탁구 수영 스키 서핑 복싱 클라이밍 마라톤;
exercise workout fitness 운동: gym yoga pilates jogging running swimming cycling weights lifting
  cardio hiking boxing kickboxing karate taekwondo judo marathon 헬스 헬스장 요가 필라테스 조깅
  달리기 러닝 수영 등산 자전거 복싱 태권도 마라톤 클라이밍 테니스;
hobby pastime activity leisure 취미 여가: painting drawing pottery knitting sewing gardening baking
  cooking photography reading writing gaming chess hiking camping fishing dancing singing yoga
  swimming running cycling climbing surfing skiing kayaking 그림 도예 뜨개질 베이킹 요리 사진 독서
  게임 바둑 등산 캠핑 낚시 요가 수영 러닝;
outdoor nature 야외 자연: hiking camping fishing kayaking climbing trail mountain forest lake beach
  picnic 등산 캠핑 낚시 바다 호수 소풍;
instrument 악기: piano guitar violin viola cello flute clarinet oboe saxophone trumpet drum ukulele
  harp 피아노 바이올린 첼로 플루트 색소폰 드럼 우쿨렐레 건반;
music musician band 음악: song album concert singer jazz classical rap playlist 노래 앨범 콘서트
  가수 재즈 클래식 힙합;
art artwork 미술 예술: painting drawing sketch sculpture pottery watercolor gallery 그림 수채화 전시
  도예;
book novel 책 소설: author trilogy memoir biography fiction reading 작가 독서 에세이;
movie film 영화: cinema trilogy documentary thriller comedy 극장 영화관 다큐;
food dish meal cuisine 음식 요리 메뉴: pizza pasta sushi curry salad soup stew steak burger taco
  sandwich noodle ramen rice chicken beef pork fish seafood tofu 피자 파스타 초밥 카레 샐러드 찌개
  김치 국수 라면 치킨 고기 생선 해산물 떡볶이 비빔밥;
diet dietary 식단 ?restaurant ?dinner ?lunch ?recipe ?식당 ?맛집 ?레시피 ?저녁 ?점심:
  vegetarian vegan
  pescatarian allergic halal kosher gluten lactose keto allergy 채식 채식주의자 비건 할랄 알레르기
  알러지;
allergy allergic 알레르기 알러지: hives intolerant epipen 두드러기;
dessert 디저트 후식: cake pie cookie brownie cupcake pudding tart chocolate pastry 케이크 쿠키
  초콜릿 아이스크림 빙수;
drink beverage 음료: coffee tea latte espresso juice soda beer wine whisky cocktail 커피 라떼 녹차
  주스 맥주 와인 소주;
fruit 과일: apple banana mango peach strawberry blueberry grape cherry melon 바나나 망고 복숭아 딸기
  포도 수박;
health illness disease medical 건강 질병 지병: diabetes asthma migraine cancer arthritis insomnia
  flu cholesterol diagnosed surgery hospital doctor injury 당뇨 천식 편두통 고혈압 불면증 독감 진단
  수술 병원;
injury injured 부상: hurt sprained fracture twisted 골절 염좌;
medicine medication drug 약 약물: pill prescription prescribed dose antibiotic insulin ibuprofen
  aspirin metformin statin inhaler 처방 복용 항생제 인슐린 진통제 혈압약;
car vehicle 자동차 차량: truck van suv sedan toyota honda hyundai kia tesla bmw audi subaru volvo
  volkswagen 트럭 세단 전기차 중고차 아반떼 쏘나타 그랜저 쏘렌토 테슬라;
bike bicycle cycling 자전거:;
phone smartphone 휴대폰 핸드폰 스마트폰: iphone android 아이폰 갤럭시;
computer laptop 컴퓨터 노트북: macbook thinkpad 맥북;
home house 집: apartment condo 아파트 빌라 원룸 오피스텔;
clothes clothing outfit 옷 의류: shirt dress jacket coat jeans hoodie sweater shoe sneaker 셔츠
  원피스 재킷 코트 청바지 신발;
color colour 색 색깔 색상: red blue green yellow purple pink black white grey gray 빨간색 파란색
  초록색 노란색 보라색 분홍색 검은색 흰색;
language 언어 외국어: english spanish french german italian portuguese russian chinese mandarin
  japanese korean arabic hindi 영어 스페인어 프랑스어 독일어 중국어 일본어 한국어;
trip travel vacation holiday 여행 휴가: roadtrip flight abroad tour visited 출장 항공권 관광;
country abroad 나라 국가 해외: america usa canada mexico brazil argentina peru colombia england
  britain uk scotland ireland france germany spain portugal italy greece netherlands switzerland
  austria sweden norway denmark finland iceland poland russia egypt morocco kenya india china japan
  korea taiwan thailand vietnam indonesia philippines singapore australia zealand 미국 캐나다 멕시코
  영국 프랑스 독일 스페인 포르투갈 이탈리아 스위스 중국 일본 한국 대만 태국 베트남 필리핀 호주;
city town 도시: york boston chicago seattle francisco angeles miami austin denver toronto vancouver
  london paris berlin rome madrid barcelona lisbon amsterdam vienna prague dublin istanbul dubai
  delhi mumbai bangkok beijing shanghai tokyo osaka kyoto seoul busan sydney melbourne 서울 부산
  인천 대구 대전 광주 울산 수원 제주 도쿄 오사카 뉴욕 런던 파리;
event 행사: festival concert conference convention parade party fundraiser workshop competition
  tournament ceremony exhibition 축제 콘서트 학회 파티 대회 전시회;
buy bought purchase purchased 구매 구입:;
photo picture pic photograph 사진:;
favorite favourite fave fav:;
childhood 어린시절: kid child younger 어릴 어렸을;
relax unwind destress relaxation 휴식: relaxing stress calming therapy therapeutic meditation 명상
  힐링 스트레스;
religion religious faith 종교: church mosque temple synagogue pray prayer spiritual 교회 성당 기도;
money financial finance 돈 재정: savings loan debt salary budget mortgage afford 저축 적금 대출 월급
  예산;
business company startup 사업: shop store customer client entrepreneur 가게 창업 고객;
volunteer volunteering charity 봉사: donate donated donation fundraiser nonprofit 기부;
award prize achievement accomplishment 수상: won trophy medal 우승 메달;
gift 선물:;
goal ambition 목표: dream aim 꿈;
advice tip 조언:;
recommend recommended recommendation suggest suggested suggestion:;
?attend ?attended ?participate ?participated: attend attended attending participated joined;
inspire inspired inspiration motivate motivated motivation motivating inspiring:;
die died death 사망: passed funeral 장례;
fix fixed fixing repair repaired repairing 수리:;
move moved moving relocate relocated 이사:;
?visit ?visited ?visiting: visit visited visiting trip traveled travelled vacation;
afraid scared fear frightened terrified:;
?feel ?felt ?feeling ?emotion ?reaction ?기분: happy sad proud excited nervous anxious grateful
  angry relieved scared thrilled upset disappointed;
class course lesson 수업 강의: workshop 레슨 학원;
game 게임: gaming chess nintendo xbox playstation 닌텐도 바둑;
plant flower 식물 꽃: garden tulip sunflower orchid succulent cactus 화분 장미 다육이 선인장;
problem trouble setback difficulty: issue struggle struggling tough broke broken failed;
"""


def _by_word(*, members: bool) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in _LINES.split(";")[:-1]:
        names, others = (part.split() for part in line.split(":"))
        filed = [word for word in (*names, *others) if not word.startswith("?")]
        for word in filed if members else (name.removeprefix("?") for name in names):
            # Not by stem, which would take "run" for "running" and "active" for "activity".
            plurals = (f"{word}s", f"{word}es", f"{word[:-1]}ies") if word.isascii() else ()
            for form in (word, *plurals):
                found.setdefault(form, []).append(f"{names[0]}@")
    return found


NAMED: Final = _by_word(members=False)
"""For a word of a query, the terms of the categories that it names."""

FILED: Final = _by_word(members=True)
"""For a word of a text, the terms of the categories that it names or falls under."""
