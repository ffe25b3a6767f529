"""The requests whose replies an approximate head is fitted to, and those it is checked on."""

AT_ONCE = 16  # the requests of a set are answered side by side
FITTING_LENGTH, HELD_OUT_LENGTH = 32, 96  # tokens in each reply
LONGEST_PROMPT = 160
CONTEXT = AT_ONCE * (LONGEST_PROMPT + HELD_OUT_LENGTH)

FITTING = (
    "Explain why the sea is salty.",
    "Write a Python function that merges two sorted lists.",
    "Tell a story about a lighthouse keeper's cat.",
    "What is 17 times 243? Show your steps.",
    "Comment fait-on une bonne soupe à l'oignon ?",
    "请介绍一下长江。",
    "Give three planets as a JSON array, with mass and radius.",
    "Draft a polite email that moves a meeting to Friday.",
    "Who built the first railways, and when?",
    "Write a shell script that renames every .txt file.",
    "Warum ist der Himmel blau?",
    "I slept badly and have an exam today. Any advice?",
    "Compare renting and buying a home in a table.",
    "Write a short poem about rain.",
    "Расскажи, как зимуют медведи.",
    "How does a vaccine train the immune system?",
)
HELD_OUT = (
    "Plan a weekend in Lisbon on a small budget.",
    "Write a C function that reverses a linked list.",
    "Solve 3x + 7 = 2x - 5, and check the answer.",
    "¿Cuáles son las reglas básicas del ajedrez?",
    "富士山について教えてください。",
    "Write an SQL query for each customer's latest order.",
    "Invent a dialogue between a pirate and a tax inspector.",
    "Why did the Roman Republic end?",
    "Give me a recipe for pancakes, with amounts.",
    "Write an HTML page with a login form.",
    "Is it ever right to break a promise? Argue both sides.",
    "说说学好一门外语的方法。",
    "My bicycle's chain keeps slipping. What should I check?",
    "Write a cheerful birthday message with emoji.",
    "Describe a web service in a YAML config file.",
    "What happens inside a star as it ages?",
)
