"""Descriptions of many kinds, with which a fit measures how far a description search has to reach."""

_PROMPTS = """
a dog; a sleeping cat; a bird in flight; a horse in a field; tropical fish; an insect on a leaf; a wild animal;
a farm; a red flower; a tree in autumn; a forest path; mountains under snow; a beach at sunset; a river; a desert;
storm clouds; the night sky; a city street; an old church; a bridge; a kitchen; a living room; an office desk;
a factory floor; a portrait of a woman; an old man smiling; children playing; a crowd; a wedding; a person running;
two people talking; a baby; hands; a football match; a concert; a sports car; a bicycle; a sailing boat; an aeroplane;
a train at a station; a truck; a bowl of fruit; a slice of cake; vegetables; a cup of coffee; a bottle of wine; pizza;
leather shoes; a blue dress; a winter coat; a handbag; a wristwatch; gold jewellery; sunglasses; a wooden chair;
a lamp; a laptop computer; a mobile phone; hand tools; a toy; a guitar; a stack of books; a product on white;
a black and white photograph; an oil painting; a pencil sketch; a cartoon character; a logo; an icon; a flag; a map;
a chart; a screenshot; a handwritten letter; a printed page; a road sign; an arrow; a number; a geometric pattern;
a rough texture; something round and yellow; green; a dark, blurry picture; an aerial view; a close-up; a statue;
cells under a microscope; a stained tissue section; crystals; metal grain structure; fluorescent nuclei; an x-ray;
a crack in a surface; fire and smoke; a holiday celebration; loneliness; danger; a family eating dinner outdoors
"""

PROMPTS = [" ".join(prompt.split()) for prompt in _PROMPTS.split(";")]
