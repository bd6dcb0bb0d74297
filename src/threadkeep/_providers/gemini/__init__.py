"""Google's Gemini: its generateContent API, through the google-genai SDK."""
